"""The published image processor, derived from timm's `pretrained_cfg`."""

import math
from collections.abc import Mapping
from typing import Any

from PIL.Image import Resampling
from timm.data import resolve_data_config

from pipeline.families.family import require
from pipeline.records import Preprocessing


def preprocessing(pretrained_cfg: Mapping[str, Any]) -> Preprocessing:
    data = resolve_data_config(pretrained_cfg=dict(pretrained_cfg))
    channels, height, width = data["input_size"]
    require(data["crop_mode"] == "center", f"its crop mode is {data['crop_mode']}, and only center is supported")
    require(channels == 3 and height == width, "its input is not a square RGB image")
    return Preprocessing(
        resize=math.floor(height / data["crop_pct"]),
        crop=height,
        interpolation=data["interpolation"],
        mean=data["mean"],
        std=data["std"],
    )


def config(steps: Preprocessing) -> dict[str, Any]:
    """`preprocessor_config.json`. Every field is written, since defaults differ between classes and versions."""
    return {
        # Bit's resizes by the shortest edge at any size and takes grayscale, in Transformers 4 and 5, without timm.
        # ViT's and ConvNeXt's each fail one of these.
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": {"shortest_edge": steps.resize},
        "resample": Resampling[steps.interpolation.upper()].value,
        "do_center_crop": True,
        "crop_size": {"height": steps.crop, "width": steps.crop},
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": list(steps.mean),
        "image_std": list(steps.std),
    }
