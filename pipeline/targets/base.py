"""Defines a target: how one export format is written, run and accepted."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.recipe import Export

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

    from pipeline.evaluation.inference.engines import Engine
    from pipeline.targets.shared.comparison import Agreement

type Forward = Callable[[ndarray], ndarray]  # takes a batch of pixels, and returns a batch of outputs

FP16_TOLERANCE = 1e-2  # of the largest output


class ExportError(Exception):
    """The model cannot be written in this format, or the written files do not run."""


class Target(ABC):
    """An export format. Each method's `folder` stands for the release's root, and holds only this export."""

    name: str  # the module's name, and the value of --export
    title: str  # the runtime, as the card calls it
    runtime: str  # the distribution that runs the files
    files: tuple[str, ...]  # their paths in the release
    extra: str  # the one in pyproject.toml that installs the `libraries`
    libraries: tuple[str, ...]
    needs_timm_code: tuple[str, ...] = ()  # the model types whose Transformers class does not export

    @property
    def template(self) -> str:
        """The section of the card that shows how to run the export, in `model_cards`."""
        return f"targets/{self.name}.md.j2"

    def adapted(self, module: Any) -> Any:
        """Return the model with its layers rewritten so that they export. `module` may be changed in place."""
        return module

    @abstractmethod
    def write(self, model: Any, pixels: Tensor, output_name: str, folder: Path) -> None:
        """Write the `files` in fp32. `model` maps a batch such as `pixels` to one tensor."""

    @abstractmethod
    def opened(self, folder: Path) -> AbstractContextManager[Forward]:
        """Load the files in the target's own runtime, and yield its forward pass."""

    def storage(self, settings: Export) -> str:
        """Return the precision in which the released files hold their weights."""
        return "fp32"

    def shrink(self, folder: Path, storage: str) -> None:
        """Rewrite the fp32 files in another `storage`, once they have passed their check."""
        raise NotImplementedError

    def tolerance(self, found: Agreement, storage: str) -> float:
        """Return the largest error with which the export is accepted."""
        return found.fp32_tolerance if storage == "fp32" else FP16_TOLERANCE * found.largest_output

    @contextmanager
    def engine(self, folder: Path) -> Iterator[Engine]:
        """Yield the export as an engine, with which the evaluator scores it as it would the PyTorch model."""
        import torch

        from pipeline.evaluation.inference.engines import Engine

        def forward(pixels: Tensor) -> Tensor:
            with one_at_a_time:  # The evaluator calls from several threads, which not every runtime allows.
                return torch.from_numpy(run(pixels.numpy()))

        one_at_a_time = threading.Lock()
        with self.opened(folder) as run:
            yield Engine(self.name, "fp32", {torch.device("cpu"): forward})
