"""Generate synthetic test images that are the same on every run."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw

PIXEL_TOLERANCE = 1e-5  # allows for float rounding; after normalisation, one level of 255 is about 2e-2


def image(width: int, height: int) -> Image.Image:
    """Return an RGB image of smooth colours overlaid with noise.

    The noise reveals a shift or a different resampling filter, and the colours reveal a different resize or crop.
    """
    random = np.random.RandomState(width * 10_000 + height)  # NumPy never changes this generator's stream.
    coarse = Image.fromarray(random.randint(0, 256, (6, 6, 3), dtype=np.uint8))
    noise = Image.fromarray(random.randint(0, 256, (height, width, 3), dtype=np.uint8))
    return Image.blend(coarse.resize((width, height), Image.Resampling.BICUBIC), noise, 0.25)


def scene(seed: int) -> Image.Image:
    """Return overlapping shapes of all sizes, in a few related colours.

    They have a photo's edges and flat areas, so a network's activations stay near the range that photos give them.
    """
    random, side = np.random.RandomState(seed), 512
    palette = random.normal(120, 50, (6, 1)) + random.normal(0, 30, (6, 3))
    colours = (palette[random.randint(6, size=300)] + random.normal(0, 25, (300, 1))).clip(0, 255).astype(int).tolist()
    draw = ImageDraw.Draw(canvas := Image.new("RGB", (side, side), tuple(colours[0])))
    for number, colour in enumerate(colours[1:], 2):
        centre, reach = random.uniform(0, side, 2), 400 / number**0.6 * random.uniform(0.3, 1, 2)
        if number % 2:
            draw.ellipse([*(centre - reach), *(centre + reach)], fill=tuple(colour))
        else:
            draw.polygon((centre + random.uniform(-1.5, 1.5, (4, 2)) * reach).ravel().tolist(), fill=tuple(colour))
    return canvas


def with_channels(image: Image.Image, channels: int) -> Image.Image | torch.Tensor:
    """Convert an RGB image to the number of channels that a model takes.

    For any number other than 1 or 3, which no photo has, return a tensor in which the colour channels repeat.
    """
    if channels in (1, 3):
        return image if channels == 3 else image.convert("L")
    return torch.from_numpy(np.asarray(image)[..., [n % 3 for n in range(channels)]]).permute(2, 0, 1) / 255


def batch(transform: Callable[[Image.Image], torch.Tensor]) -> torch.Tensor:
    """Return a batch of one landscape and one portrait image, preprocessed by `transform`."""
    return torch.stack([transform(image(*size)) for size in ((500, 375), (333, 500))])


def of_many_shapes(edge: int) -> Iterator[Image.Image]:
    """Yield images whose sizes exercise a transform that resizes the shortest edge to `edge`."""
    # These are twice the resized size, and give each axis all four remainders of (resized - crop) % 4.
    for extra in range(4):
        yield image(2 * (edge + 60 + extra), 2 * edge)
        yield image(2 * edge, 2 * (edge + 60 + extra))
    for size in ((edge, edge), (500, 375), (333, 500), (1203, 801), (1000, 90), (37, 400), (48, 32), (3, 3), (1, 1)):
        yield image(*size)
