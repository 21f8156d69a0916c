"""Define what a family module declares, and the helpers that several families use for that."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from pipeline.models.families.rules import Rename, Rule

type Config = dict[str, Any]


@dataclass(frozen=True)
class Probe:
    """A probe is a point at which timm and Transformers compute the same features."""

    name: str
    timm: str  # the module's name in timm
    transformers: str  # a regular expression for its name in the base model, since that differs between versions


@dataclass(frozen=True)
class Quirk:
    """A quirk is a constant that differs in Transformers' code, and that matters only for some weights."""

    what: str  # the difference, in words for the user
    # Within this context, a timm model uses Transformers' constant for these pixels.
    applied: Callable[[Any, Tensor], AbstractContextManager[None]]


@dataclass(frozen=True)
class Alias:
    """An alias is the title and the paper of architectures that borrow a family's classes."""

    architectures: str  # a regular expression for the start of their names in timm
    title: str
    paper: str


@dataclass(frozen=True, kw_only=True)
class Family:
    """A family describes how one architecture in timm corresponds to its classes in Transformers.

    Each function takes either a `Config` or a built timm model, whose weights may be on the meta device.
    """

    name: str  # Transformers' `model_type`, and the prefix of its base model's tensors
    title: str
    paper: str  # the arXiv id
    aliases: tuple[Alias, ...] = ()
    timm_class: type[nn.Module]
    timm_modules: str  # the modules of `timm.models` that define such models, separated by spaces
    claims: Callable[[Any], bool] = lambda model: True  # decides between families with the same timm class
    layers: str  # the classes that the model may contain besides `structure.PLAIN`, separated by spaces
    classifier: str | None  # Transformers' class for a model with a head
    backbone: str | None  # Transformers' class for a model without one
    projects: bool = False  # whether the head of `classifier` gives an embedding, and cannot classify
    tower: str | None = None  # the prefix of the tensors in every class's files, where `name` is not
    config: Callable[[Any], Config]  # returns Transformers' config, or raises `NotRepresentableError`
    rules: Callable[[Any], Sequence[Rule]]  # from timm's tensor names to those in Transformers' files
    probes: Callable[[Config], list[Probe]]
    arguments: Callable[[Config], dict[str, Any]] = lambda config: {}  # for `timm.create_model`, as JSON values
    # Tells the timm models that can take any weights of Transformers' class, and so suit a conversion to timm.
    is_general: Callable[[Any], bool] = lambda model: True
    quirk: Quirk | None = None
    limits: tuple[str, ...] = ()  # known limits, as sentences for the model card

    def transformers_class(self, model: Any) -> str | None:
        """Return the name of Transformers' class for this timm model, or None if no class has the same head."""
        return self.classifier if model.num_classes else self.backbone

    def credit(self, architecture: str) -> tuple[str, str]:
        """Return the title and the paper that a card gives for this architecture of timm."""
        named = next((alias for alias in self.aliases if re.match(alias.architectures, architecture)), self)
        return named.title, named.paper


def stages(count: int, timm: Callable[[int], str], transformers: str) -> list[Probe]:
    """Return a probe after each stage. A stage's index, from 0, is passed to `timm` and fills `transformers`."""
    return [Probe(f"stage {s + 1}", timm(s), transformers.format(s)) for s in range(count)]


def conv_and_norm(convolution: str, norm: str, target: str) -> tuple[Rule, Rule]:
    """Return the rules for a convolution and its norm, which Transformers keeps together in the module `target`."""
    return Rename(f"{convolution}.*", f"{target}.convolution.*"), Rename(f"{norm}.*", f"{target}.normalization.*")
