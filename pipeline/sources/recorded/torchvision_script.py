"""Read the arguments of torchvision's `references/classification/train.py`."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.sources.recorded import arguments, names, pixels
from pipeline.sources.recorded.records import Obstacle, Recorded
from pipeline.training.checkpoint import Checkpoint


def read(args: Mapping[str, Any]) -> Recorded:
    """Return the run's model under timm's name, and the preprocessing with which the script validates."""
    model = str(args.get("model"))
    stated = arguments.read(args)
    fixed: dict[str, Any] = {"interpolation": "bilinear"} | pixels.IMAGENET
    if "val_resize_size" in args:
        fixed |= pixels.cropped(args["val_resize_size"], args.get("val_crop_size", 224))
    elif model.startswith(("inception", "efficientnet")):  # Some of the older versions have other sizes for these.
        del fixed["interpolation"]
    else:
        fixed |= pixels.cropped(256, 224)
    if model == "inception_v3" and (args.get("weights") or args.get("pretrained")):
        fixed |= pixels.INCEPTION  # Built with weights, the model converts its input to this normalisation.
    record = in_timm(Recorded(None, {}, fixed).updated(stated))
    # torchvision pools a VGG's features to 7x7, and pads a Swin's before it shifts them. timm does neither.
    size = record.preprocessing.get("input_size", [224])[0]
    if (model.startswith("vgg") and size // 32 != 7) or (model in ("swin_t", "swin_s", "swin_b") and size % 224):
        return record.updated(Recorded(None, {}, {}, obstacles=(_other_size(size),)))
    return record


def in_timm(record: Recorded) -> Recorded:
    """Return the record of a model that torchvision built, with the arguments that timm's namesake needs."""
    _, model_args = names.TORCHVISION.get(record.architecture or "", (None, {}))
    return record._replace(model_args=model_args | record.model_args)


def has_its_names(saved: Checkpoint) -> bool:
    """Return whether the tensors are named as in torchvision's EfficientNets, whose own names timm shares."""
    return any(re.search(r"(^|\.)features\.1\.0\.block\.", key) for state in saved.weights.values() for key in state)


def _other_size(size: int) -> Obstacle:
    return Obstacle(
        f"At val_crop_size={size}, timm's version of this model computes other outputs than torchvision's.",
        "Set `configure.input_size` to 224 in a recipe, where the two agree, and check the accuracy with --dataset.",
        ("input_size",),
    )
