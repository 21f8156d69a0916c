"""What a check is given, and what it answers."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import torch

from pipeline.models import families, loading, probes
from pipeline.models.families.family import Family
from pipeline.models.loading import Transform
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels


@dataclass(frozen=True)
class Subject:
    source: ModelFiles
    reference: Any  # the source as its own library loads it, in fp32 on the CPU; no check changes it
    transform: Transform  # the source's
    labels: Labels  # the source's
    published: ModelFiles
    device: torch.device

    @classmethod
    def of(cls, source: ModelFiles, labels: Labels, published: ModelFiles, device: torch.device) -> Self:
        with loading.explained("The source does not load", "Give a model in Transformers' or timm's format."):
            return cls(source, loading.module(source), loading.transform(source), labels, published, device)

    @property
    def native(self) -> ModelFiles | None:
        """One of the two that is in Transformers' format."""
        return next((model for model in (self.published, self.source) if not loading.is_timm(model)), None)

    @property
    def family(self) -> Family | None:
        return families.known().get(loading.config(self.native).get("model_type", "")) if self.native else None

    def probe(self) -> torch.Tensor:
        return self.transform(probes.image(500, 375))[None]


class Verdict(IntEnum):
    SAME = 0
    CLOSE = 1  # a difference that the other library cannot avoid
    UNTIDY = 2  # no answer depends on it: it passes an audit, and fails a release of our own
    WRONG = 3  # something is lost or inexact, and at most ties are decided otherwise
    CHANGES_ANSWERS = 4


class Finding(NamedTuple):
    verdict: Verdict
    detail: str
    max_diff: float | None = None


def some(names: Collection[object]) -> str:
    """A list cut short for a message."""
    shown = ", ".join(sorted(map(str, names))[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return (a - b).abs_().max().item() if a.shape == b.shape else float("inf")
