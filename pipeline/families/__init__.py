"""One declarative file per architecture. A module here that defines `FAMILY` is registered."""

import pkgutil
from importlib import import_module

from torch import nn

from pipeline.families.family import Family, NotRepresentableError


def of(model: nn.Module) -> Family:
    """The family whose Transformers class represents `model` exactly."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    known: list[Family] = [module.FAMILY for module in modules if hasattr(module, "FAMILY")]
    for family in known:
        # Not isinstance: a subclass may compute something else with the same weights.
        if type(model) is family.timm_class:
            family.config(model)
            return family
    names = ", ".join(family.name for family in known)
    raise NotRepresentableError(f"it is a {type(model).__name__}, and the supported families are: {names}")
