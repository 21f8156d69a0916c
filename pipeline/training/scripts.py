"""Recognise a training script by the arguments that only it has."""

from collections.abc import Mapping
from typing import Any, Literal

type Script = Literal["timm", "torchvision", "deit", "convnext", "swin"]


def identify(settings: Mapping[str, Any]) -> Script | None:
    """Return the script that these arguments or this config are from, or None if it is no known one."""
    keys = settings.keys()
    if isinstance(settings.get("MODEL"), dict):
        return "swin"
    # BEiT's script has the first of these too, and crops at every size.
    if "imagenet_default_mean_and_std" in keys and ("head_init_scale" in keys or _trains(settings, "convnext")):
        return "convnext"
    if keys & {"eval_crop_ratio", "inat_category"}:
        return "deit"
    if "val_resize_size" in keys or keys >= {"cache_dataset", "lr_step_size", "test_only"}:
        return "torchvision"
    if "class_map" in keys or keys >= {"gp", "crop_pct"}:  # Its early versions have no `class_map`.
        return "timm"
    return None


def _trains(settings: Mapping[str, Any], family: str) -> bool:
    return str(settings.get("model")).startswith(family)
