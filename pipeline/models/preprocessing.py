"""Reads a model's preprocessing from its settings, without importing timm or Transformers.

The reading can be wrong, so code that computes with it first compares it with the real processor. `push` and the
processes that decode photos import this module, so it imports no library.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.core import limits

if TYPE_CHECKING:
    from PIL import Image

# Pillow's filters, in the order of the numbers by which a processor's config names them.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


class Geometry(NamedTuple):
    """The part of a preprocessing that decides the 8-bit pixels: a resize and a central crop."""

    resize: int | tuple[int, int]  # the shortest edge, or (height, width)
    crop: tuple[int, int]
    resample: int
    half_to_even: bool

    @property
    def nbytes(self) -> int:
        """The size of what `apply` returns."""
        return 3 * self.crop[0] * self.crop[1]

    def apply(self, image: Image.Image) -> bytes:
        """Resize and crop an RGB image, and return its bytes row by row."""
        if isinstance(self.resize, int):
            height, width = (int(self.resize * side / min(image.size)) for side in (image.height, image.width))
        else:
            height, width = self.resize
        spare = (height - self.crop[0], width - self.crop[1])
        top, left = (round(pixels / 2) if self.half_to_even else pixels // 2 for pixels in spare)
        box = (left, top, left + self.crop[1], top + self.crop[0])
        return image.resize((width, height), self.resample).crop(box).tobytes()


class Preprocessing(NamedTuple):
    """How a photo becomes a model's input: resize, crop the centre, normalise. Sizes are (height, width)."""

    channels: int
    mode: str  # timm's `crop_mode`: center keeps the photo's shape, squash ignores it, and border pads
    resize: tuple[int, int]  # the size that a square photo has before the crop
    crop: tuple[int, int]
    interpolation: str
    half_to_even: bool  # timm rounds the crop's origin this way, and Transformers rounds it down
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def geometry(self) -> Geometry:
        """The resize and the crop. It holds only for what `read` returns."""
        resize = self.resize[0] if self.mode == "center" else self.resize
        return Geometry(resize, self.crop, _FILTERS.index(self.interpolation), self.half_to_even)

    def phrases(self) -> list[str]:
        """Describe each step in words that complete a sentence after "it"."""
        if self.mode == "center":
            framing = f"resizes the shortest edge to {self.resize[0]}"
        else:
            framing = "squashes the whole photo to {}x{}".format(*self.resize)
        if self.geometry.resize != self.crop:
            framing += " and crops the central {}x{}".format(*self.crop)
        filtering = f"resizes with the {self.interpolation} filter"
        return [framing, filtering, f"subtracts the mean {self.mean}", f"divides by {self.std}"]


def read(settings: Mapping[str, Any]) -> Preprocessing | None:
    """Read timm's `pretrained_cfg` or a Transformers processor's settings. Return None if no `Geometry` fits them."""
    try:
        found = from_timm(settings) if "input_size" in settings else _from_transformers(settings)
        covers_an_oblong = found.half_to_even and found.mode == "center" and found.crop[0] != found.crop[1]
        if found.mode not in ("center", "squash") or covers_an_oblong or not 0 < len(found.mean) == len(found.std):
            return None
        sides = (*found.resize, *found.geometry.crop)
        return found if all(type(side) is int and 0 < side <= limits.MAX_SIDE for side in sides) else None
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError:
        return None  # The library will say what is wrong, or it understands more than this reading does.


def from_timm(cfg: Mapping[str, Any]) -> Preprocessing:
    """Return the preprocessing that a complete `pretrained_cfg` states."""
    channels, height, width = cfg["input_size"]
    resize = (math.floor(height / cfg["crop_pct"]), math.floor(width / cfg["crop_pct"]))
    mode, mean, std = cfg.get("crop_mode", "center"), _floats(cfg["mean"]), _floats(cfg["std"])
    return Preprocessing(channels, mode, resize, (height, width), cfg["interpolation"], True, mean, std)


def _from_transformers(settings: Mapping[str, Any]) -> Preprocessing:
    size = settings["size"]
    edge = size if isinstance(size, int) else size.get("shortest_edge")
    if settings.get("crop_pct") and edge < 384:  # ConvNeXt's processor crops only below this size.
        mode, resize, crop = "center", _pair(int(edge / settings["crop_pct"])), _pair(edge)
    elif settings.get("do_center_crop"):
        mode, resize, crop = "center" if edge else "squash", _pair(edge or size), _pair(settings["crop_size"])
    else:
        mode, resize, crop = "squash", _pair(edge or size), _pair(edge or size)
    interpolation = _FILTERS[settings.get("resample", _FILTERS.index("bilinear"))]
    normalises = settings.get("do_normalize") is not False
    mean, std = (settings["image_mean"], settings["image_std"]) if normalises else ([0] * 3, [1] * 3)
    return Preprocessing(len(mean), mode, resize, crop, interpolation, False, _floats(mean), _floats(std))


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values))
