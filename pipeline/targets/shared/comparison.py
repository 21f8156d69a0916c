"""Holds exports, each in its own runtime, against the verified model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import torch

from pipeline.checks import features, tracing
from pipeline.models import loading
from pipeline.recipe.values import ExportFormat
from pipeline.targets.base import ExportError, Forward

FP32_TOLERANCE = 1e-4  # and that share of the largest output, where this is below 1
FP16_TOLERANCE = 1e-2  # of the largest output


@dataclass
class Agreement:
    images: int = 0
    changed: int = 0  # top-1 answers
    max_diff: float = 0.0
    largest: float = 0.0  # of the model's outputs
    worst: torch.Tensor | None = None  # the pixels with the largest difference

    def add(self, pixels: torch.Tensor, wanted: torch.Tensor, got: torch.Tensor) -> None:
        if got.shape != wanted.shape:
            raise ExportError(f"its output is {tuple(got.shape)}, and the model's {tuple(wanted.shape)}")
        diffs = (got - wanted).abs().amax(1).nan_to_num(torch.finfo(torch.float32).max)
        if diffs.max() >= self.max_diff:
            self.max_diff, self.worst = diffs.max().item(), pixels[diffs.argmax()][None].clone()
        self.images += len(pixels)
        self.changed += int((got.argmax(1) != wanted.argmax(1)).sum())
        self.largest = max(self.largest, wanted.abs().max().item())

    def tolerance(self, model: Any, storage: str) -> float:
        if storage == "fp16":
            return FP16_TOLERANCE * self.largest
        plain = FP32_TOLERANCE * min(1.0, self.largest)
        if self.max_diff <= plain or self.worst is None:
            return plain
        # No runtime can come closer to PyTorch than PyTorch comes to the exact result.
        noise = (tracing.run(model, self.worst.double()) - tracing.run(model, self.worst)).abs().max().item()
        return max(plain, features.FP32_NOISE_FACTOR * noise)


def compare(
    model: Any, runtimes: Mapping[ExportFormat, Forward], images: Iterable[torch.Tensor]
) -> dict[ExportFormat, Agreement]:
    found = {name: Agreement() for name in runtimes}
    for pixels in _batches(iter(images)):
        wanted = loading.output(model(pixels))
        for name, forward in runtimes.items():
            found[name].add(pixels, wanted, forward(pixels))
    return found


def _batches(images: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    """None of the size that was traced, so that a fixed batch size shows."""
    for size in chain([1, 3], repeat(4)):
        if not (batch := list(islice(images, size))):
            return
        yield torch.stack(batch)
