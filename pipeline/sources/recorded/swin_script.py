"""Read a config of the Swin repository, or of one of its forks."""

from collections.abc import Iterator, Mapping
from typing import Any

import timm

from pipeline.sources.recorded import pixels
from pipeline.sources.recorded.records import Obstacle, Recorded

_SHAPE = ("PATCH_SIZE", "EMBED_DIM", "DEPTHS", "NUM_HEADS", "WINDOW_SIZE", "MLP_RATIO", "QKV_BIAS")
_FIXED_IN_TIMM = {"QK_SCALE": None, "APE": False, "PATCH_NORM": True}
# A Swin that timm lacks is built from the code of these.
_TINY = {"swin": "swin_tiny_patch4_window7_224", "swinv2": "swinv2_tiny_window8_256"}


def read(config: Mapping[str, Any]) -> Recorded:
    """Return the run's model and the preprocessing with which it validates."""
    model = config["MODEL"]
    name, kind = model.get("NAME"), model.get("TYPE")
    if kind not in _TINY:
        return Recorded(kind or name, {}, _preprocessing(config))
    section = model.get(kind.upper()) or {}
    shape = {key.lower(): section[key] for key in (*_SHAPE, "PRETRAINED_WINDOW_SIZES") if key in section}
    # NAME only names the output folder, so it need not be a model of this kind.
    if not (timm.is_model(str(name)) and name.startswith(f"{kind}_") and not name.startswith(("swin_s3", "swinv2_cr"))):
        name = _TINY[kind]
    return Recorded(name, shape, _preprocessing(config), obstacles=tuple(_obstacles(kind.upper(), section)))


def _obstacles(kind: str, section: Mapping[str, Any]) -> Iterator[Obstacle]:
    for key, fixed in _FIXED_IN_TIMM.items():
        if section.get(key, fixed) != fixed:
            yield Obstacle.in_network(f"MODEL.{kind}.{key}", section[key], f"{key}={fixed}")


def _preprocessing(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the loader does, as far as the config has the settings that decide it."""
    data, crops = config.get("DATA") or {}, (config.get("TEST") or {}).get("CROP")
    found: dict[str, Any] = dict(pixels.IMAGENET)
    if name := data.get("INTERPOLATION"):  # The loader takes any other name, even `nearest`, for bilinear.
        found["interpolation"] = name if name in ("bicubic", "lanczos", "hamming") else "bilinear"
    if not isinstance(size := data.get("IMG_SIZE"), int):
        return found
    if size <= 32:  # Photos this small go in as they are.
        return found | pixels.cropped(size, size)
    if crops is None:
        return found | {"input_size": [size, size]}
    return found | (pixels.cropped(int(256 / 224 * size), size) if crops else pixels.squashed(size, size))
