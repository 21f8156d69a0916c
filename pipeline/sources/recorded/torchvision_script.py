"""Read the arguments of torchvision's `references/classification/train.py`."""

from collections.abc import Mapping
from typing import Any

from pipeline.sources.recorded import arguments, pixels
from pipeline.sources.recorded.records import Obstacle, Recorded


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
    record = Recorded(None, {}, fixed).updated(stated)
    # torchvision pools a VGG's features to 7x7, and pads a Swin's before it shifts them. timm does neither.
    size = record.preprocessing.get("input_size", [224])[0]
    if (model.startswith("vgg") and size // 32 != 7) or (model in ("swin_t", "swin_s", "swin_b") and size % 224):
        return record.updated(Recorded(None, {}, {}, obstacles=(_other_size(size),)))
    return record


def _other_size(size: int) -> Obstacle:
    return Obstacle(
        f"At val_crop_size={size}, timm's version of this model computes other outputs than torchvision's.",
        "Set `configure.input_size` to 224 in a recipe, where the two agree, and check the accuracy with --dataset.",
        ("input_size",),
    )
