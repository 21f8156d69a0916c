"""Batches of a model's input: directly from 8-bit pixels where that equals its processor, and else through it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

import torch
from PIL import Image

from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.models import probes
from pipeline.models.folders.base import Transform
from pipeline.models.preprocessing import Preprocessing

type Collate = Callable[[Sequence[Loaded], torch.device], torch.Tensor]


def agree(steps: Preprocessing, transform: Transform, photos: Iterable[tuple[Image.Image, bytes]]) -> bool:
    """Whether `steps` give the processor's pixels: on probes, and on `photos` with their decoded bytes."""
    shapes = probes.of_many_shapes(steps.resize[0])
    for image, data in chain(photos, ((image, steps.geometry.apply(image)) for image in shapes)):
        got, wanted = _normalised(steps, [data], torch.device("cpu"))[0], transform(image)
        if got.shape != wanted.shape or not (got - wanted).abs().max() <= probes.PIXEL_TOLERANCE:
            return False
    return True


def collator(steps: Preprocessing | None, transform: Transform) -> Collate:
    return partial(_direct, steps) if steps else partial(_processed, transform)


def _direct(steps: Preprocessing, photos: Sequence[Loaded], device: torch.device) -> torch.Tensor:
    return _normalised(steps, [photo.data for photo in photos], device)


def _processed(transform: Transform, photos: Sequence[Loaded], device: torch.device) -> torch.Tensor:
    return torch.stack([transform(decoding.decode(photo.name, photo.data)) for photo in photos]).to(device)


def _normalised(steps: Preprocessing, photos: Sequence[bytes], device: torch.device) -> torch.Tensor:
    # 8 bits travel to a GPU, a quarter of what floats would take.
    staged = torch.empty((len(photos), *steps.crop, 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
    for row, data in zip(staged.view(len(photos), -1).numpy(), photos, strict=True):
        row[:] = memoryview(data)
    mean, std = torch.tensor([steps.mean, steps.std]).view(2, 3, 1, 1).to(device)
    batch = staged.to(device, non_blocking=True).permute(0, 3, 1, 2).contiguous().float()
    return batch.div_(255).sub_(mean).div_(std)
