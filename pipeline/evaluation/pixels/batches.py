"""Collate photos into batches of a model's input.

A batch is normalised directly from 8-bit pixels if that matches the model's processor. Otherwise each photo goes
through the processor.
"""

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
    """Return whether `steps` give the same pixels as the processor, on `photos` and on synthetic images.

    Each of `photos` is an image with the 8-bit pixels that `steps` made of it.
    """
    synthetic = probes.of_many_shapes(steps.resize[0])
    for image, data in chain(photos, ((image, steps.geometry.apply(image)) for image in synthetic)):
        actual, expected = normalised(steps, [data], torch.device("cpu"))[0], transform(image)
        if actual.shape != expected.shape or not (actual - expected).abs().max() <= probes.PIXEL_TOLERANCE:
            return False
    return True


def collator(steps: Preprocessing | None, transform: Transform) -> Collate:
    """Return a function that makes a batch on a device: with `steps` if given, and otherwise with `transform`."""
    return partial(_collate_directly, steps) if steps else partial(_collate_with_processor, transform)


def _collate_directly(steps: Preprocessing, photos: Sequence[Loaded], device: torch.device) -> torch.Tensor:
    return normalised(steps, [photo.data for photo in photos], device)


def _collate_with_processor(transform: Transform, photos: Sequence[Loaded], device: torch.device) -> torch.Tensor:
    return torch.stack([transform(decoding.decode(photo.name, photo.data)) for photo in photos]).to(device)


def normalised(steps: Preprocessing, photos: Sequence[bytes], device: torch.device) -> torch.Tensor:
    """Return a normalised NCHW batch on the device, from each photo's cropped 8-bit RGB pixels."""
    # The pixels are converted on the device, since 8-bit values are a quarter of the transfer that floats would be.
    staged = torch.empty((len(photos), *steps.crop, 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
    for row, data in zip(staged.view(len(photos), -1).numpy(), photos, strict=True):
        row[:] = memoryview(data)
    mean, std = torch.tensor([steps.mean, steps.std]).view(2, 3, 1, 1).to(device)
    batch = staged.to(device, non_blocking=True).permute(0, 3, 1, 2).contiguous().float()
    return batch.div_(255).sub_(mean).div_(std)
