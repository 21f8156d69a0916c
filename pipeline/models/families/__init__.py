"""One declarative file per architecture. A module here that defines `FAMILY` is registered."""

import pkgutil
import re
from functools import cache
from importlib import import_module
from itertools import chain
from typing import Any

import torch

from pipeline.models.families import rules, structure
from pipeline.models.families.family import Family
from pipeline.models.families.structure import NotRepresentableError, require


@cache
def known() -> dict[str, Family]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.FAMILY.name: module.FAMILY for module in modules if hasattr(module, "FAMILY")}


def nearest(model: Any) -> Family | None:
    # Not isinstance: a subclass may compute something else with the same weights.
    found = [family for family in known().values() if type(model) is family.timm_class and family.claims(model)]
    if len(found) > 1:
        raise TypeError(f"{found[0].name} and {found[1].name} claim the same model")
    return found[0] if found else None


def of(model: Any) -> Family:
    """The family whose Transformers class represents `model` exactly."""
    if not (family := nearest(model)):
        raise NotRepresentableError(f"hubship maps no Transformers class to this {type(model).__name__}")
    theirs = f"Transformers' {family.title}"
    require(family.transformers_class(model), f"{theirs} {'has another head' if model.num_classes else 'needs a head'}")
    allowed = {type(model).__name__, *structure.PLAIN.split(), *family.layers.split()}
    for name, module in model.named_modules():
        if (kind := type(module).__name__) not in allowed:
            raise NotRepresentableError(f"its {name} is of the class {kind}, which {theirs} lacks")
    family.config(model)
    table = family.rules(model)
    # One key of each kind is enough, and keeps a listing of all models quick.
    keys = (name for name, _ in chain(model.named_parameters(), model.named_buffers()))
    for key in {re.sub(r"[0-9]+(?=\.)", "", key): key for key in keys}.values():
        try:
            rules.rule_for(table, key)
        except rules.RuleError:
            raise NotRepresentableError(f"{theirs} has no place for its {key}") from None
    return family


def tensors(model: Any) -> dict[str, torch.Tensor]:
    """Every parameter and buffer, also the buffers that `state_dict` leaves out."""
    return {**model.state_dict(), **dict(model.named_buffers())}


def to_transformers(family: Family, model: Any) -> dict[str, torch.Tensor]:
    moved = rules.forward(family.rules(model), tensors(model))
    return moved if model.num_classes else {key.removeprefix(f"{family.name}."): t for key, t in moved.items()}


def split_by_rules(family: Family, model: Any, stored: rules.Tensors) -> tuple[dict[str, torch.Tensor], list[str]]:
    """The tensors of a Transformers file that the rules know, under the rules' names, and the names of the rest."""
    # A backbone's file has no prefix.
    prefix = "" if any(key.startswith(f"{family.name}.") for key in stored) else f"{family.name}."
    table = family.rules(model)
    known = {prefix + key: tensor for key, tensor in stored.items() if rules.knows_target(table, prefix + key)}
    return known, [key for key in stored if prefix + key not in known]
