"""A model's preprocessing as plain steps, read from its files without importing its library.

This is a guess. `pixels` holds it against the real processor before any of it counts.
"""

import json
import math
from typing import Any, NamedTuple

from PIL.Image import Resampling

from pipeline.evaluation.decoding import Geometry
from pipeline.records import CONFIG, PROCESSOR, Model

MAX_EDGE = 4096


class Steps(NamedTuple):
    geometry: Geometry
    mean: tuple[float, ...]
    std: tuple[float, ...]


def guess(model: Model) -> Steps | None:
    try:
        if model.timm_name:
            import timm

            steps = _timm(timm.get_pretrained_cfg(model.timm_name).to_dict())
        elif settings := json.loads((model.folder / CONFIG).read_bytes()).get("pretrained_cfg"):
            steps = _timm(settings)
        else:
            steps = _transformers(json.loads((model.folder / PROCESSOR).read_bytes()))
        resize, crop = steps.geometry[:2]
        sizes = [*crop, *(resize if isinstance(resize, tuple) else [resize])]
        return steps if all(type(size) is int and 0 < size <= MAX_EDGE for size in sizes) else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return None  # the library says what is wrong, or knows better


def _timm(settings: dict[str, Any]) -> Steps:
    _, height, width = settings["input_size"]
    scaled = (math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"]))
    resize = {"center": scaled[0], "squash": scaled}[settings.get("crop_mode", "center")]
    resample = Resampling[settings["interpolation"].upper()].value
    return _steps(Geometry(resize, (height, width), resample, True), settings["mean"], settings["std"])


def _transformers(settings: dict[str, Any]) -> Steps:
    size = settings["size"]
    edge = size if isinstance(size, int) else size.get("shortest_edge")
    resize: int | tuple[int, int]
    if settings.get("crop_pct") and edge < 384:  # ConvNeXt's processor
        resize, crop = int(edge / settings["crop_pct"]), _pair(edge)
    elif settings.get("do_center_crop"):
        resize, crop = edge or _pair(size), _pair(settings["crop_size"])
    else:
        resize = crop = _pair(edge or size)
    resample = Resampling(settings.get("resample", Resampling.BILINEAR)).value
    return _steps(Geometry(resize, crop, resample, False), settings["image_mean"], settings["image_std"])


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _steps(geometry: Geometry, mean: Any, std: Any) -> Steps:
    red, green, blue = zip(map(float, mean), map(float, std), strict=True)
    return Steps(geometry, *zip(red, green, blue, strict=True))
