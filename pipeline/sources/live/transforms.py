"""Reads a validation transform of timm or torchvision, and reruns its own steps as a portable processor would."""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torchvision import transforms

from pipeline.core.errors import InputError
from pipeline.models import processor
from pipeline.models.families.structure import NotRepresentableError

_TO_TENSOR = ("ToTensor", "MaybeToTensor", "PILToTensor", "MaybePILToTensor", "ToImage")
_FILTERS = {"nearest": 0, "nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}


def steps_of(transform: Any) -> Iterator[Any]:
    """Yield the single steps of a transform. Classes count by name, since torchvision has each in two versions."""
    kind = type(transform).__name__
    if kind == "ImageClassification":  # This is what `weights.transforms()` returns.
        yield transforms.Resize(transform.resize_size, transform.interpolation, antialias=transform.antialias)
        yield from (transforms.CenterCrop(transform.crop_size), transforms.ToTensor())
        yield transforms.Normalize(transform.mean, transform.std)
    elif kind in ("Compose", "Sequential"):
        for step in getattr(transform, "transforms", transform):
            yield from steps_of(step)
    elif kind.startswith("Rand") or kind.endswith(("Augment", "AugmentWide", "Jitter")):
        raise InputError(
            f"The transform has the random step {kind}.", "Give the transform of validation, not of training."
        )
    else:
        yield transform


def preprocessing(transform: Any) -> dict[str, Any]:
    """Return the recipe's settings that do what the transform does. The `processor` check shows whether they do."""
    found = {type(step).__name__: step for step in steps_of(transform)}
    resize, crop, norm = (found.get(name) for name in ("Resize", "CenterCrop", "Normalize"))
    sides = [resize.size] if resize and isinstance(resize.size, int) else list(resize.size or ()) if resize else []
    if not resize or not (len(sides) == 2 or (sides and crop)):
        raise NotRepresentableError("it has neither a Resize to a height and width, nor a Resize and a CenterCrop")
    height, width = crop.size if crop else sides
    if height != width:
        raise NotRepresentableError(f"it gives {width} x {height} pixels, and hubship takes a square input here")
    settings = {
        "size": {"shortest_edge": sides[0]} if len(sides) == 1 else {"height": sides[0], "width": sides[1]},
        "do_center_crop": True,
        "crop_size": height,
        "resample": _FILTERS[getattr(resize.interpolation, "value", resize.interpolation)],
        "image_mean": _decimals(norm.mean) if norm else [0.0],
        "image_std": _decimals(norm.std) if norm else [1.0],
    }
    cfg = processor.for_timm(settings)
    return cfg | {"input_size": height, "mean": list(cfg["mean"]), "std": list(cfg["std"])}


def portable_variants(transform: Any, image: Image.Image) -> Iterator[torch.Tensor]:
    """Yield the pixels from the transform's own steps, with only the changes that a released processor cannot avoid.

    That processor resizes with Pillow, where a transform may resize a tensor. And in Transformers' format it rounds the
    crop's origin down, where torchvision rounds half to even.
    """
    steps = list(steps_of(transform))
    names = [type(step).__name__ for step in steps]
    if "Resize" not in names:
        return
    # The resize moves to just before the image becomes a tensor, if it came after that.
    place = min(index for index, name in enumerate(names) if name == "Resize" or name in _TO_TENSOR)
    steps.insert(place, steps.pop(names.index("Resize")))
    yield transforms.Compose(steps)(image)
    if crop := next((step for step in steps if type(step).__name__ == "CenterCrop"), None):
        whole = transforms.Compose([step for step in steps if step is not crop])(image)
        top, left = ((side - kept) // 2 for side, kept in zip(whole.shape[1:], crop.size, strict=True))
        yield whole[:, top : top + crop.size[0], left : left + crop.size[1]]


def _decimals(values: Any) -> list[float]:
    """Return the numbers as their author wrote them, since timm's transform holds them in fp32."""
    return [float(f"{value:.7g}") for value in torch.as_tensor(values, dtype=torch.float64).flatten().tolist()]
