"""Translate the names under which runs record a model into the names that timm has today."""

import re
from typing import Any

import timm

from pipeline.sources import timm_registry

# timm dropped these names without a deprecation.
_RENAMED = {r"vit_(deit_.*)": r"\1", r"(efficientnet_b[23])a": r"\1"}

# torchvision's batch norms have this epsilon in some families, which the tensors do not show.
_EPSILON = {"bn_eps": 0.001}
_REGNETS = {"400mf": "004", "800mf": "008", "1_6gf": "016", "3_2gf": "032", "8gf": "080", "16gf": "160", "32gf": "320"}
# torchvision's models that timm has under another name or with other arguments.
TORCHVISION: dict[str, tuple[str, dict[str, Any]]] = {
    "mobilenet_v2": ("mobilenetv2_100", {}),
    "mobilenet_v3_small": ("mobilenetv3_small_100", _EPSILON),
    "mobilenet_v3_large": ("mobilenetv3_large_100", _EPSILON),
    "mnasnet1_0": ("mnasnet_100", {}),
    **{f"efficientnet_b{n}": (f"efficientnet_b{n}", _EPSILON) for n in (5, 6, 7)},
    **{f"efficientnet_v2_{size}": (f"efficientnetv2_{size}", _EPSILON) for size in "sml"},
    **{f"regnet_{kind}_{size}": (f"regnet{kind}_{code}", {}) for kind in "xy" for size, code in _REGNETS.items()},
    "regnet_x_400mf": ("regnetx_004_tv", {}),
    "regnet_y_800mf": ("regnety_008_tv", {}),
    "regnet_y_8gf": ("regnety_080_tv", {}),
    **{f"vit_{size[0]}_{p}": (f"vit_{size}_patch{p}_224", {}) for size in ("base", "large") for p in (16, 32)},
    "vit_h_14": ("vit_huge_patch14_224", {}),
    **{f"swin_{size[0]}": (f"swin_{size}_patch4_window7_224", {}) for size in ("tiny", "small", "base")},
}


def current(recorded: str) -> tuple[str, dict[str, Any]]:
    """Return timm's name for a recorded model, and the arguments that make it the same network.

    A name that timm has no equivalent of is returned as it is.
    """
    name = timm_registry.normalised(recorded)
    name = timm.models.get_deprecated_models().get(name) or name
    if timm.is_model(name):
        return name, {}
    if name in TORCHVISION:
        return TORCHVISION[name][0], dict(TORCHVISION[name][1])
    renamed = (match.expand(new) for old, new in _RENAMED.items() if (match := re.fullmatch(old, name)))
    return next(filter(timm.is_model, renamed), recorded), {}


def architecture(recorded: str) -> str:
    """Return timm's name for a recorded model, without a tag."""
    return current(recorded)[0].partition(".")[0]
