"""timm's `pretrained_cfg` as a Transformers image processor, and the other way round."""

import math
from collections.abc import Mapping
from typing import Any

from PIL.Image import Resampling
from timm.data import resolve_data_config

from pipeline.models import steps
from pipeline.models.families.structure import NotRepresentableError, require
from pipeline.models.records import Preprocessing

WRAPPER = "TimmWrapperImageProcessor"


def at_resolution(pretrained_cfg: Mapping[str, Any], resolution: str) -> dict[str, Any]:
    """With every setting of the transform spelled out. A model with no test resolution has the same for both."""
    cfg = dict(pretrained_cfg)
    cfg |= resolve_data_config(pretrained_cfg=cfg, use_test_size=resolution == "test")
    if resolution == "test":
        cfg["pool_size"] = cfg.get("test_pool_size") if cfg.get("test_input_size") else cfg.get("pool_size")
        return {key: value for key, value in cfg.items() if not key.startswith("test_") and value is not None}
    return cfg


def preprocessing(cfg: Mapping[str, Any]) -> Preprocessing:
    channels, height, width = cfg["input_size"]
    return Preprocessing(
        channels=channels,
        mode=cfg["crop_mode"],
        resize=(math.floor(height / cfg["crop_pct"]), math.floor(width / cfg["crop_pct"])),
        crop=(height, width),
        interpolation=cfg["interpolation"],
        mean=cfg["mean"],
        std=cfg["std"],
    )


def portable(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """A `preprocessor_config.json` that needs no timm. Every field is written, since defaults differ by version."""
    require(cfg["input_size"][0] in (1, 3), f"no portable processor takes {cfg['input_size'][0]} channels")
    require(cfg["crop_mode"] != "border" and cfg["crop_pct"] <= 1, "it pads photos, as no portable processor does")
    if not (found := steps.read(cfg)):
        raise NotRepresentableError("no portable processor resizes to its input's shape")
    resize, (height, width), resample, _ = found.geometry
    return {
        # Bit's resizes in both ways at any size and takes grayscale, in Transformers 4 and 5. ViT's and ConvNeXt's
        # each fail one of these, and all round the crop's origin alike.
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": len(found.mean) == 3,
        "do_resize": True,
        "size": {"shortest_edge": resize} if isinstance(resize, int) else {"height": resize[0], "width": resize[1]},
        "resample": resample,
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": list(found.mean),
        "image_std": list(found.std),
    }


def for_timm(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a `pretrained_cfg` that do what a Transformers processor with these settings does."""
    if not (found := steps.read(settings)):
        raise NotRepresentableError("its processor does something else than resize, crop and normalise")
    geometry = found.geometry
    resized, crop = geometry.resized_square, geometry.crop
    # timm floors crop / crop_pct, so the exact ratio can lose a pixel to rounding.
    ratios = (round(crop[0] / resized[0], 3), crop[0] / (resized[0] + 0.5))
    fitting = [ratio for ratio in ratios if tuple(math.floor(side / ratio) for side in crop) == resized]
    require(fitting, "its processor crops the two sides by different shares, and timm has one `crop_pct`")
    return {
        "input_size": [len(found.mean), *crop],
        "interpolation": Resampling(geometry.resample).name.lower(),
        "crop_pct": fitting[0],
        "crop_mode": "center" if isinstance(geometry.resize, int) else "squash",
        "mean": found.mean,
        "std": found.std,
    }
