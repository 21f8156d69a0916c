"""Express the steps of a training script's preprocessing as entries of timm's `pretrained_cfg`."""

import math
from typing import Any

from pipeline.sources.recorded.records import Obstacle, Recorded

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
INCEPTION = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}

# Pillow's filters, in the order of the numbers by which a script may name them.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def cropped(edge: int, size: int, mode: str = "center") -> dict[str, Any]:
    """Return the entries for a resize of the shortest edge, or of both with `squash`, and then a central crop."""
    # timm resizes to floor(size / crop_pct), which can round down to one pixel less than the edge.
    share = size / edge if math.floor(size / (size / edge)) == edge else size / (edge + 0.01)
    return {"input_size": [size, size], "crop_pct": share, "crop_mode": mode}


def squashed(height: int, width: int) -> dict[str, Any]:
    """Return the entries for a resize of the whole photo that ignores its shape."""
    return {"input_size": [height, width], "crop_pct": 1.0, "crop_mode": "squash"}


def filtered(interpolation: object) -> Recorded:
    """Return the record of a resize's filter, which is an obstacle if Pillow lacks that filter."""
    name = str(interpolation).lower().rpartition(".")[2]  # An enumeration prints as `InterpolationMode.BICUBIC`.
    name = {str(number): known for number, known in enumerate(_FILTERS)}.get(name, name)
    if name in _FILTERS:
        return Recorded(None, {}, {"interpolation": name})
    return Recorded(None, {}, {}, obstacles=(Obstacle.in_pixels(f"interpolation={interpolation!r}", "interpolation"),))


def from_bytes(values: Any) -> list[float]:
    """Return a mean or a std of pixels from 0 to 255 as one of pixels from 0 to 1."""
    return [round(value / 255, 9) for value in values]
