"""Read the arguments of DeiT's `main.py`, and of ConvNeXt's, which was derived from it."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.sources.recorded import arguments, pixels
from pipeline.sources.recorded.records import Obstacle, Recorded

# The models of DeiT's repository that timm has under another name.
_RENAMED = {
    r"deit_(small|medium|base|large|huge)_(patch1[46])_ls": r"deit3_\1_\2_224",
    r"cait_(xxs24|xxs36|xs24|s24|s36|m36)": r"cait_\1_384",
    r"cait_m48": "cait_m48_448",
    r"resmlp_(12|24|36)": r"resmlp_\1_224",
    r"resmlpb_24": "resmlp_big_24_224",
}
_NOT_RESIZED_UP_TO = 32
_SQUASHED_FROM = 384


def read_deit(args: Mapping[str, Any]) -> Recorded:
    """Return the model of a run of DeiT's script under timm's name, and the preprocessing with which it validates."""
    record = _read(args, args.get("eval_crop_ratio"))
    name = (record.architecture or "").lower()
    if name == "deit_tiny_patch16_ls":
        return record.updated(Recorded("deit3_small_patch16_224", {"embed_dim": 192, "num_heads": 3}, {}))
    renamed = (match.expand(new) for old, new in _RENAMED.items() if (match := re.fullmatch(old, name)))
    return record._replace(architecture=next(renamed, record.architecture))


def read_convnext(args: Mapping[str, Any]) -> Recorded:
    """Return the model of a run of ConvNeXt's script, and the preprocessing with which it validates."""
    record = _read(args, args.get("crop_pct"))
    size = record.preprocessing["input_size"]
    if str(record.architecture).startswith("convnext_") and (scale := args.get("layer_scale_init_value", 1)) <= 0:
        record = record._replace(obstacles=(Obstacle.in_network("layer_scale_init_value", scale, "a positive one"),))
    return record.updated(Recorded(None, {}, pixels.squashed(*size) if size[0] >= _SQUASHED_FROM else {}))


def _read(args: Mapping[str, Any], crop_pct: float | None) -> Recorded:
    """Return what the two scripts have in common. `train_interpolation` has no part in their validation."""
    stated = arguments.read(args)
    size = stated.preprocessing.get("input_size", [224])[0]
    fixed = pixels.IMAGENET | {"input_size": [size, size], "crop_mode": "center", "interpolation": "bicubic"}
    # Photos as small as CIFAR's go in as they are, which a resize to their own size does too.
    crop = {"crop_pct": 1.0 if size <= _NOT_RESIZED_UP_TO else crop_pct or 0.875}
    return stated._replace(preprocessing=fixed | stated.preprocessing | crop)
