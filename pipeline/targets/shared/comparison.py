"""Compares an export, in its own runtime, with the verified model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.checks import features, tracing
from pipeline.core.files import File
from pipeline.evaluation.inference import streams
from pipeline.models import devices
from pipeline.models.folders.base import output_of
from pipeline.targets.base import ExportError, Forward
from pipeline.tasks.base import Task

FP32_TOLERANCE = 1e-4  # Where the largest output is below 1, it is that share of it.

type Case = tuple[torch.Tensor, torch.Tensor]  # a batch of pixels, and the verified model's outputs for it


@dataclass(frozen=True)
class Agreement:
    """How close an export came to the verified model."""

    model: Any
    images: int
    changed: int | None  # answers, as the task counts them
    max_diff: float
    largest_output: float
    worst_image: torch.Tensor
    outputs: tuple[np.ndarray, np.ndarray]  # the model's and the export's

    @cached_property
    def fp32_tolerance(self) -> float:
        """The largest error that rounding in fp32 explains."""
        usual = FP32_TOLERANCE * min(1.0, self.largest_output)
        if self.max_diff <= usual:
            return usual
        # No runtime can come closer to PyTorch than PyTorch comes to the exact result.
        with devices.full_precision():
            exact = tracing.forward(self.model, self.worst_image.double())
            rounded = tracing.forward(self.model, self.worst_image)
        return max(usual, features.FP32_NOISE_FACTOR * (exact - rounded).abs().max().item())


def compare(model: Any, task: Task, forward: Forward, cases: Iterable[Case]) -> Agreement:
    """Run the export on each case, and return how far its outputs are from the model's.

    `forward` is called from several threads at once.
    """
    return agreement(model, task, streams.on_every_core(lambda case: (case, forward(case[0].numpy())), cases))


def agreement(model: Any, task: Task, results: Iterable[tuple[Case, np.ndarray]]) -> Agreement:
    """Return how far an export's outputs for each case are from the model's."""
    images, changes, pairs = 0, [], []
    max_diff, largest, worst = 0.0, 0.0, torch.empty(0)
    for (pixels, wanted), outputs in results:
        got = torch.from_numpy(outputs)
        if got.shape != wanted.shape:
            raise ExportError(f"its output is {tuple(got.shape)}, and the model's {tuple(wanted.shape)}")
        diffs = (got - wanted).abs().amax(1).nan_to_num(torch.finfo(torch.float32).max)
        if diffs.max() >= max_diff:
            max_diff, worst = diffs.max().item(), pixels[diffs.argmax()][None].clone()
        images += len(pixels)
        pairs.append((wanted.numpy(), got.numpy()))
        changes.append(task.changed_answers(wanted, got))
        largest = max(largest, wanted.abs().max().item())
    changed = None if None in changes else sum(filter(None, changes))
    ours, theirs = map(np.concatenate, zip(*pairs, strict=True))
    return Agreement(model, images, changed, max_diff, largest, worst, (ours, theirs))


def computed_cases(model: Any, images: Iterable[torch.Tensor]) -> Iterator[Case]:
    """Yield the images in batches, each with the model's outputs."""

    @torch.no_grad()
    def case(pixels: torch.Tensor) -> Case:
        return pixels, output_of(model(pixels))

    with devices.full_precision():
        yield from streams.on_every_core(case, _batches(iter(images)))


def save_outputs(cases: Iterable[Case], path: Path) -> File:
    """Write the outputs of each case to one file, so that every export is compared with the same ones."""
    with path.open("wb") as stream:
        for _, outputs in cases:
            np.save(stream, outputs.numpy())
    return File.at(path)


def saved_cases(outputs: File, images: Iterable[torch.Tensor]) -> Iterator[Case]:
    """Yield the images in batches, each with the outputs that `save_outputs` wrote for it."""
    with outputs.path.open("rb") as stream:
        yield from ((pixels, torch.from_numpy(np.load(stream))) for pixels in _batches(iter(images)))


def _batches(images: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yield batches of 1 and 3, and then single images. The model was traced with 2, so a fixed batch size shows."""
    for size in chain([1, 3], repeat(1)):
        if not (batch := list(islice(images, size))):
            return
        yield torch.stack(batch)
