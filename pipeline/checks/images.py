"""Synthetic probe images, the same on every run."""

import numpy as np
from PIL import Image


def probe(width: int, height: int) -> Image.Image:
    """Smooth colour under noise: the noise shows any shift or other filter, the colour any other framing."""
    random = np.random.RandomState(width * 10_000 + height)  # the one generator whose stream never changes
    coarse = Image.fromarray(random.randint(0, 256, (6, 6, 3), dtype=np.uint8))
    noise = Image.fromarray(random.randint(0, 256, (height, width, 3), dtype=np.uint8))
    return Image.blend(coarse.resize((width, height), Image.Resampling.BICUBIC), noise, 0.25)
