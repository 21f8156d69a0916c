"""Translates between timm's `pretrained_cfg` and the settings of a Transformers image processor."""

import math
from collections.abc import Mapping
from typing import Any

from timm.data import resolve_data_config

from pipeline.models import preprocessing
from pipeline.models.families.structure import NotRepresentableError, require
from pipeline.models.preprocessing import Preprocessing

WRAPPER = "TimmWrapperImageProcessor"


def at_resolution(pretrained_cfg: Mapping[str, Any], resolution: str) -> dict[str, Any]:
    """Return the config with every setting of its transform spelled out, for the train or the test resolution.

    A model that has no test resolution gets the same transform for both.
    """
    cfg = dict(pretrained_cfg)
    cfg |= resolve_data_config(pretrained_cfg=cfg, use_test_size=resolution == "test")
    if resolution == "test":
        cfg["pool_size"] = cfg.get("test_pool_size") if cfg.get("test_input_size") else cfg.get("pool_size")
        return {key: value for key, value in cfg.items() if not key.startswith("test_") and value is not None}
    return cfg


def portable(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `preprocessor_config.json` that needs no timm. It has every field, since defaults vary by version."""
    require(cfg["input_size"][0] in (1, 3), f"no portable processor takes {cfg['input_size'][0]} channels")
    require(cfg["crop_mode"] != "border" and cfg["crop_pct"] <= 1, "it pads photos, as no portable processor does")
    if not (found := preprocessing.read(cfg)):
        raise NotRepresentableError("no portable processor resizes to its input's shape")
    return of_steps(found)


def of_steps(found: Preprocessing) -> dict[str, Any]:
    """Return a `preprocessor_config.json` that takes these steps, whose mode is center or squash."""
    require(found.channels in (1, 3), f"no portable processor takes {found.channels} channels")
    resize, (height, width), resample, _ = found.geometry
    written = {
        # BiT's processor resizes in both ways at any size and takes grayscale, in Transformers 4 and 5. Those of ViT
        # and ConvNeXt each fail one of these, and all three round the crop's origin alike.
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
    if not found.bgr:
        return written
    is_plain = not any(found.mean) and len(set(found.std)) == 1
    require(is_plain, "a processor with do_flip_channel_order takes no mean, and no std for each channel")
    return written | {
        "image_processor_type": "MobileViTImageProcessor",
        "rescale_factor": 1 / 255 / found.std[0],
        "do_normalize": False,
        "image_std": [1.0] * found.channels,
        "do_flip_channel_order": True,
    }


def for_timm_alone(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `for_timm` does, for a model that will have only timm's transform."""
    require(not settings.get("do_flip_channel_order"), "its processor has do_flip_channel_order, and timm takes RGB")
    return for_timm(settings)


def for_timm(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a `pretrained_cfg` that do what a Transformers processor with these settings does.

    They cannot state the order of the channels.
    """
    if not (found := preprocessing.read(settings)):
        raise NotRepresentableError("its processor does something else than resize, crop and normalise")
    # timm floors crop / crop_pct, so the exact ratio can lose a pixel to rounding.
    ratios = (round(found.crop[0] / found.resize[0], 3), found.crop[0] / (found.resize[0] + 0.5))
    fitting = [ratio for ratio in ratios if tuple(math.floor(side / ratio) for side in found.crop) == found.resize]
    require(fitting, "its processor crops the two sides by different shares, and timm has one `crop_pct`")
    return {
        "input_size": [found.channels, *found.crop],
        "interpolation": found.interpolation,
        "crop_pct": fitting[0],
        "crop_mode": found.mode,
        "mean": found.mean,
        "std": found.std,
    }
