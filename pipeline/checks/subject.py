"""Define what a check is given, and what it returns."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

import torch

from pipeline.core.library_errors import explained
from pipeline.formats.tensors import same_bits
from pipeline.models import families, folders
from pipeline.models.families.family import Family
from pipeline.models.folders import ModelFolder, TimmFolder, TransformersFolder
from pipeline.models.folders.base import Transform
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels


class Outputs:
    """This keeps one model's outputs with their pixels, so that no forward pass has to be repeated."""

    def __init__(self) -> None:
        self._kept: list[tuple[torch.Tensor, torch.Tensor]] = []

    def keep(self, pixels: torch.Tensor, output: torch.Tensor) -> None:
        """Note that the model gives this output for these pixels."""
        self._kept.append((pixels, output))

    def for_pixels(self, pixels: torch.Tensor, compute: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """Return the output that was kept for exactly these pixels in this precision, or else `compute(pixels)`."""
        for earlier, output in self._kept:
            if same_bits(earlier, pixels):
                return output
        self.keep(pixels, output := compute(pixels))
        return output

    def in_fp32(self) -> list[torch.Tensor]:
        """Return the outputs of the passes in fp32."""
        return [output for pixels, output in self._kept if pixels.dtype == torch.float32]


@dataclass(frozen=True)
class Subject:
    """A subject pairs a published model with the source that it must equal."""

    source: ModelFolder
    reference: Any  # the source as its own library loads it, in fp32 on the CPU; no check changes it
    transform: Transform  # the source's preprocessing
    labels: Labels  # the source's classes
    published: ModelFolder
    device: torch.device
    # What the checks have computed so far, with each model as its library loads it.
    source_outputs: Outputs = field(default_factory=Outputs)
    published_outputs: Outputs = field(default_factory=Outputs)

    @classmethod
    def of(cls, source: ModelFiles, labels: Labels, published: ModelFiles, device: torch.device) -> Self:
        """Load the source, and pair it with the published files."""
        with explained("The source does not load"):
            folder = folders.of(source)
            return cls(folder, folder.load(), folder.transform(), labels, folders.of(published), device)

    @property
    def crosses_formats(self) -> bool:
        """Return whether one model is in timm's format and the other in Transformers'."""
        return self.source.format != self.published.format

    @property
    def in_timm(self) -> TimmFolder | None:
        """Return the model that is in timm's format, if any. If both are, return the source."""
        return next((model for model in (self.source, self.published) if isinstance(model, TimmFolder)), None)

    @property
    def in_transformers(self) -> TransformersFolder | None:
        """Return the model that is in Transformers' format, if any. If both are, return the published one."""
        return next((model for model in (self.published, self.source) if isinstance(model, TransformersFolder)), None)

    @property
    def family(self) -> Family | None:
        """Return the family of the model in Transformers' format, if hubship has key rules for it."""
        return families.known().get(self.in_transformers.config.get("model_type", "")) if self.in_transformers else None


class Verdict(IntEnum):
    """A verdict says how much a difference matters. Higher values are worse."""

    SAME = 0
    CLOSE = 1  # The other library cannot avoid the difference.
    UNTIDY = 2  # No answer depends on it. It passes `verify`, but fails a release that hubship builds.
    WRONG = 3  # Something is lost or inexact, but only near ties can get another answer.
    CHANGES_ANSWERS = 4


class Finding(NamedTuple):
    """A finding is what one check returns."""

    verdict: Verdict
    detail: str
    max_diff: float | None = None
    shared: float | None = None  # see `AuditCheck`


def abridged(names: Collection[object]) -> str:
    """Return the first three names and the number of the others, for a message."""
    shown = ", ".join(sorted(map(str, names))[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    """Return the largest absolute difference, which is infinite if the shapes differ."""
    return (a - b).abs_().max().item() if a.shape == b.shape else float("inf")
