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
    bgr: bool = False  # whether the channels are reversed at the end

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
        order = "reverses the channels" if self.bgr else "keeps the channels' order"
        return [framing, filtering, f"subtracts the mean {self.mean}", f"divides by {self.std}", order]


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
    if str(settings.get("image_processor_type")).startswith("Levit") and edge:
        edge = int(256 / 224 * edge)
    if settings.get("crop_pct") and edge < 384:  # ConvNeXt's processor crops only below this size.
        mode, resize, crop = "center", _pair(int(edge / settings["crop_pct"])), _pair(edge)
    elif settings.get("do_center_crop"):
        mode, resize, crop = "center" if edge else "squash", _pair(edge or size), _pair(settings["crop_size"])
    else:
        mode, resize, crop = "squash", _pair(edge or size), _pair(edge or size)
    interpolation = _FILTERS[settings.get("resample", _FILTERS.index("bilinear"))]
    factor, mean, std = arithmetic(settings)
    if (top := round(255 * factor, 9)) != 1:  # The mean and std are those of pixels in 0..1.
        mean, std = (tuple(value / top for value in values) for values in (mean, std))
    bgr = bool(settings.get("do_flip_channel_order"))
    return Preprocessing(len(mean), mode, resize, crop, interpolation, False, mean, std, bgr)


def arithmetic(settings: Mapping[str, Any]) -> tuple[float, tuple[float, ...], tuple[float, ...]]:
    """Return the factor, mean and std with which `(level * factor - mean) / std` is all that a processor computes."""
    rescales = settings.get("do_rescale") is not False
    stated = [settings.get(key) for key in ("image_mean", "image_std")]
    channels = next((len(values) for values in stated if isinstance(values, list | tuple)), 3)
    mean, std = (0.0,) * channels, (1.0,) * channels
    # MobileViT's processor, which alone has that setting, never normalises.
    if settings.get("do_normalize") is not False and "do_flip_channel_order" not in settings:
        mean, std = (_per_channel(values, channels) for values in stated)
    if rescales and settings.get("rescale_offset"):
        mean = tuple(value + 1 for value in mean)
    if settings.get("include_top"):  # EfficientNet's processor then divides by the std once more.
        std = tuple(a * b for a, b in zip(std, _per_channel(stated[1], channels), strict=True))
    return float(settings.get("rescale_factor", 1 / 255)) if rescales else 1.0, mean, std


def _per_channel(values: Any, channels: int) -> tuple[float, ...]:
    return _floats([values] * channels if isinstance(values, int | float) else values)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values))
