"""Translate the names under which runs record a model into the names that timm has today."""

import re
from typing import Any

import timm

from pipeline.sources import timm_registry
from pipeline.sources.torchvision_twins import TWINS

# timm dropped these names without a deprecation.
_RENAMED = {r"vit_(deit_.*)": r"\1", r"(efficientnet_b[23])a": r"\1"}


def current(recorded: str) -> tuple[str, dict[str, Any]]:
    """Return timm's name for a recorded model, and the arguments that make it the same network.

    A name that timm has no equivalent of is returned as it is.
    """
    name = timm_registry.normalised(recorded)
    name = timm.models.get_deprecated_models().get(name) or name
    if timm.is_model(name):
        return name, {}
    if twin := TWINS.get(name):
        return twin.architecture, twin.model_args
    renamed = (match.expand(new) for old, new in _RENAMED.items() if (match := re.fullmatch(old, name)))
    return next(filter(timm.is_model, renamed), recorded), {}


def architecture(recorded: str) -> str:
    """Return timm's name for a recorded model, without a tag."""
    return current(recorded)[0].partition(".")[0]
