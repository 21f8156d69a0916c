"""A model's preprocessing as plain steps, read from its settings without importing its library.

This is a guess. Whoever relies on it holds it against the real processor first. Workers import it, so it stays light.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL import Image
from PIL.Image import Resampling

from pipeline.core import limits


class Geometry(NamedTuple):
    """A resize and a central crop. Sizes are (height, width)."""

    resize: int | tuple[int, int]  # one number is the shortest edge
    crop: tuple[int, int]
    resample: int
    half_to_even: bool  # how the crop's origin is rounded: timm's way, or down as in Transformers

    @property
    def nbytes(self) -> int:
        return 3 * self.crop[0] * self.crop[1]

    @property
    def resized_square(self) -> tuple[int, int]:
        """The size that a square image has before the crop."""
        return _pair(self.resize) if isinstance(self.resize, int) else self.resize

    def apply(self, image: Image.Image) -> bytes:
        """RGB bytes, row by row."""
        if isinstance(self.resize, int):
            height, width = (int(self.resize * side / min(image.size)) for side in (image.height, image.width))
        else:
            height, width = self.resize
        spare = (height - self.crop[0], width - self.crop[1])
        top, left = (round(pixels / 2) if self.half_to_even else pixels // 2 for pixels in spare)
        box = (left, top, left + self.crop[1], top + self.crop[0])
        return image.resize((width, height), self.resample).crop(box).tobytes()


class Steps(NamedTuple):
    geometry: Geometry
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def phrases(self) -> list[str]:
        """Each completes "it ..."."""
        resize, crop, resample, _ = self.geometry
        if isinstance(resize, int):
            framing = f"resizes the shortest edge to {resize}"
        else:
            framing = "squashes the whole photo to {}x{}".format(*resize)
        return [
            framing + ("" if resize == crop else " and crops the central {}x{}".format(*crop)),
            f"resizes with the {Resampling(resample).name.lower()} filter",
            f"subtracts the mean {self.mean}",
            f"divides by {self.std}",
        ]


def read(settings: Mapping[str, Any]) -> Steps | None:
    """From timm's `pretrained_cfg`, or from the settings of a Transformers processor."""
    try:
        steps = _timm(settings) if "input_size" in settings else _transformers(settings)
        sizes = [*steps.geometry.crop, *steps.geometry.resized_square]
        return steps if all(type(size) is int and 0 < size <= limits.MAX_SIDE for size in sizes) else None
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError:
        return None  # the library says what is wrong, or knows better


def _timm(settings: Mapping[str, Any]) -> Steps:
    _, height, width = settings["input_size"]
    scaled = (math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"]))
    modes: dict[str, int | tuple[int, int]] = {"center": scaled[0]} if height == width else {}
    resize = (modes | {"squash": scaled})[settings.get("crop_mode", "center")]
    resample = Resampling[settings["interpolation"].upper()].value
    return _steps(Geometry(resize, (height, width), resample, True), settings["mean"], settings["std"])


def _transformers(settings: Mapping[str, Any]) -> Steps:
    size = settings["size"]
    edge = size if isinstance(size, int) else size.get("shortest_edge")
    resize: int | tuple[int, int]
    if settings.get("crop_pct") and edge < 384:  # ConvNeXt's processor
        resize, crop = int(edge / settings["crop_pct"]), _pair(edge)
    elif settings.get("do_center_crop"):
        resize, crop = edge or _pair(size), _pair(settings["crop_size"])
    else:
        resize = crop = _pair(edge or size)
    geometry = Geometry(resize, crop, Resampling(settings.get("resample", Resampling.BILINEAR)).value, False)
    if settings.get("do_normalize") is False:
        return _steps(geometry, [0] * 3, [1] * 3)
    return _steps(geometry, settings["image_mean"], settings["image_std"])


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _steps(geometry: Geometry, mean: Any, std: Any) -> Steps:
    means, stds = zip(*zip(map(float, mean), map(float, std), strict=True), strict=True)
    return Steps(geometry, means, stds)
