"""Synthetic probe images, the same on every run."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image

PIXEL_TOLERANCE = 1e-5  # float rounding; one level of 255 is about 2e-2


def image(width: int, height: int) -> Image.Image:
    """Smooth colour under noise: the noise shows any shift or other filter, the colour any other framing."""
    random = np.random.RandomState(width * 10_000 + height)  # the one generator whose stream never changes
    coarse = Image.fromarray(random.randint(0, 256, (6, 6, 3), dtype=np.uint8))
    noise = Image.fromarray(random.randint(0, 256, (height, width, 3), dtype=np.uint8))
    return Image.blend(coarse.resize((width, height), Image.Resampling.BICUBIC), noise, 0.25)


def with_channels(image: Image.Image, channels: int) -> Image.Image | torch.Tensor:
    """An RGB image as a model's input. No photo has any other number than 1 or 3, so there the colours repeat."""
    if channels in (1, 3):
        return image if channels == 3 else image.convert("L")
    return torch.from_numpy(np.asarray(image)[..., [n % 3 for n in range(channels)]]).permute(2, 0, 1) / 255


def batch(transform: Callable[[Image.Image], torch.Tensor]) -> torch.Tensor:
    """A landscape and a portrait, as a model's input."""
    return torch.stack([transform(image(*size)) for size in ((500, 375), (333, 500))])


def of_many_shapes(edge: int) -> Iterator[Image.Image]:
    """For a transform that resizes the shortest edge to `edge`."""
    # Twice the resized size, so that each axis meets all four remainders of (resized - crop) % 4.
    for extra in range(4):
        yield image(2 * (edge + 60 + extra), 2 * edge)
        yield image(2 * edge, 2 * (edge + 60 + extra))
    for size in ((edge, edge), (500, 375), (333, 500), (1203, 801), (1000, 90), (37, 400), (48, 32), (3, 3), (1, 1)):
        yield image(*size)
