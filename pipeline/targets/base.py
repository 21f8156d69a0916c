"""Defines a target: how one export format is written, run and accepted."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.core import extras, machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models.records import Description, ModelFiles
from pipeline.recipe import Export
from pipeline.tasks.base import Task

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

    from pipeline.evaluation.inference.engines import Engine
    from pipeline.targets.shared.comparison import Agreement

type Forward = Callable[[ndarray], ndarray]  # takes a batch of pixels, and returns a batch of outputs
type Known = dict[bytes, ndarray]  # an export's outputs for batches of one photo, by the hash of their pixels

FP16_TOLERANCE = 1e-2  # of the largest output


class ExportError(Exception):
    """The model cannot be written in this format, or the written files do not run."""


@contextmanager
def explaining(target: Target) -> Iterator[None]:
    """Turn the failure of an export's files into a failed check, unless the machine is to blame."""
    try:
        yield
    except ExportError as error:
        machine_failures.raise_if_machine_failure(error)
        raise CheckError(
            f"The {target.name} export does not work: {error}.",
            f"Nothing was published. Free some memory, or leave --export {target.name} out.",
        ) from error


def hash_of(pixels: ndarray) -> bytes:
    """Return the key under which the outputs for these pixels are `Known`."""
    return hashlib.sha256(pixels.tobytes()).digest()


class Timed(NamedTuple):
    """A runtime's outputs for some photos, and the median time that its network took for one."""

    outputs: ndarray
    latency_ms: float


class Budget(NamedTuple):
    """What a smaller export may lose, and what it has for finding out."""

    task: Task
    max_drop: float  # in points of the task's leading metric
    scored_photos: int  # on which the loss will be measured
    calibration: Sequence[ndarray]  # the model's input for photos that are not scored


class Target(ABC):
    """An export format. Each method's `folder` stands for the release's root, and holds only this export."""

    name: str  # the module's name, and the value of --export
    title: str  # the runtime, as the card calls it
    runtime: str  # the distribution that runs the files
    files: tuple[str, ...]  # their paths in the release
    extra: str  # the one in pyproject.toml that installs the `libraries`
    libraries: tuple[str, ...]
    needs_timm_code: tuple[str, ...] = ()  # the model types whose Transformers class does not export
    precision = "fp32"  # in which the runtime computes
    place = 9  # A release lists its exports in this order.
    based_on: str | None = None  # the export from whose checked files `derive` makes this one
    brings: tuple[str, ...] = ()  # the exports that are released with it
    is_lossy = False  # If so, it must be measured on real photos, and may lose `export.max_drop` points there.
    is_first_pass = False  # whether it is so close to the weights, and so fast, that their score starts from its own
    needs_calibration = False  # whether `derive` needs photos that are not scored

    @property
    def main_file(self) -> str:
        """The file that a consumer opens."""
        return self.files[0]

    def require(self) -> None:
        """Raise `InputError` unless this machine can write and run the export."""
        extras.require(f"--export {self.name}", *self.libraries, extra=self.extra)

    def require_suitable(self, source: Description) -> None:
        """Raise `InputError` if the model's settings already rule this export out."""
        return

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

    def derive(self, base: Path, folder: Path, budget: Budget) -> str:
        """Write the `files` from those in the folder `base`, and return the method in words."""
        raise NotImplementedError

    def runtime_version(self) -> str:
        """Return the name and the version of what runs the files."""
        return f"{self.runtime} {version(self.runtime)}"

    @abstractmethod
    def opened(self, folder: Path) -> AbstractContextManager[Forward]:
        """Load the files in the target's own runtime, and yield its forward pass."""

    @contextmanager
    def opened_for_streams(self, folder: Path) -> Iterator[Forward]:
        """Yield the forward pass for several threads to call. Unless the runtime allows more, they take turns."""

        def forward(pixels: ndarray) -> ndarray:
            with one_at_a_time:
                return run(pixels)

        one_at_a_time = threading.Lock()
        with self.opened(folder) as run:
            yield forward

    def storage(self, settings: Export) -> str:
        """Return the precision in which the released files hold their weights."""
        return "fp32"

    def shrink(self, folder: Path, storage: str) -> None:
        """Rewrite the fp32 files in another `storage`, once they have passed their check."""
        raise NotImplementedError

    def tolerance(self, found: Agreement, storage: str) -> float | None:
        """Return the largest error with which the export is accepted, or None if only its answers count."""
        return found.fp32_tolerance if storage == "fp32" else FP16_TOLERANCE * found.largest_output

    def score(
        self, work: Path, cache: Cache, model: ModelFiles, folder: Path, sample: Sample, known: Known
    ) -> Evaluated:
        """Score the export, with the preprocessing and the labels of `model`, whose weights are not needed."""
        from pipeline.evaluation import evaluator

        return evaluator.score(work, cache, model, sample, "cpu", "fp32", self.engine(folder, known))

    def outputs(self, model: ModelFiles, task: Task, folder: Path, photos: Iterator[tuple[str, bytes]]) -> Timed | None:
        """Return the outputs for these encoded photos if the runtime has its own preprocessing, and otherwise None."""
        return None

    @contextmanager
    def engine(self, folder: Path, known: Known) -> Iterator[Engine]:
        """Yield the export as an engine, with which the evaluator scores it as it would the PyTorch model.

        Each photo runs alone, so the outputs in `known` are exactly those that the export would compute again.
        """
        import torch

        from pipeline.evaluation.inference.engines import Engine

        def forward(pixels: Tensor) -> Tensor:
            return torch.cat([torch.from_numpy(outputs(one.numpy())) for one in pixels.split(1)])

        def outputs(photo: ndarray) -> ndarray:
            return known[key] if known and (key := hash_of(photo)) in known else run(photo)

        with self.opened_for_streams(folder) as run:
            yield Engine(self.name, self.precision, {torch.device("cpu"): forward})
