"""Map timm's architectures to Transformers' classes, with one declarative module for each family.

A module in this package registers itself by defining `FAMILY`.
"""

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
    """Return every registered family by its name, which is Transformers' `model_type`."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.FAMILY.name: module.FAMILY for module in modules if hasattr(module, "FAMILY")}


def nearest(model: Any) -> Family | None:
    """Return the family that claims a timm model, or None. Unlike `of`, this does not check for an exact match."""
    # Not isinstance: a subclass may compute something else with the same weights.
    matches = [family for family in known().values() if type(model) is family.timm_class and family.claims(model)]
    if len(matches) > 1:
        raise TypeError(f"{matches[0].name} and {matches[1].name} claim the same model")
    return matches[0] if matches else None


def of(model: Any) -> Family:
    """Return the family whose Transformers class represents a timm model exactly.

    If there is none, raise a `NotRepresentableError` that says why.
    """
    if not (family := nearest(model)):
        raise NotRepresentableError(f"hubship maps no Transformers class to this {type(model).__name__}")
    target = f"Transformers' {family.title}"
    require(family.transformers_class(model), f"{target} {'has another head' if model.num_classes else 'needs a head'}")
    allowed = {type(model).__name__, *structure.PLAIN.split(), *family.layers.split()}
    for name, module in model.named_modules():
        if (kind := type(module).__name__) not in allowed:
            raise NotRepresentableError(f"its {name} is of the class {kind}, which {target} lacks")
    family.config(model)  # raises if the config cannot express the model
    table = family.rules(model)
    # Of the keys that differ only in their numbers, checking one is enough. That keeps a listing of all models quick.
    keys = (name for name, _ in chain(model.named_parameters(), model.named_buffers()))
    for key in {re.sub(r"[0-9]+(?=\.)", "", key): key for key in keys}.values():
        try:
            rules.rule_for(table, key)
        except rules.RuleError:
            raise NotRepresentableError(f"{target} has no place for its {key}") from None
    return family


def tensors(model: Any) -> dict[str, torch.Tensor]:
    """Return every parameter and buffer by name, including the buffers that `state_dict` leaves out."""
    return {**model.state_dict(), **dict(model.named_buffers())}


def to_transformers(family: Family, model: Any) -> dict[str, torch.Tensor]:
    """Return a timm model's tensors as Transformers stores them. A backbone's names lack the family's prefix."""
    moved = rules.forward(family.rules(model), tensors(model))
    return moved if model.num_classes else {key.removeprefix(f"{family.name}."): t for key, t in moved.items()}


def split_by_rules(family: Family, model: Any, stored: rules.Tensors) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Split the tensors of a Transformers file into those that the family's rules know and the rest.

    Return the known tensors under the names that the rules use, and the names of the others.
    """
    # The rules' names start with the family's prefix, which a backbone's file can lack.
    prefix = f"{family.tower or family.name}."
    prefix = "" if any(key.startswith(prefix) for key in stored) else prefix
    table = family.rules(model)
    recognised = {prefix + key: tensor for key, tensor in stored.items() if rules.knows_target(table, prefix + key)}
    return recognised, [key for key in stored if prefix + key not in recognised]
