"""What a family file declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from pipeline.models.families.rules import Rule

type Config = dict[str, Any]


@dataclass(frozen=True)
class Probe:
    """A point where both implementations compute the same features."""

    name: str
    timm: str  # a module's name
    transformers: str  # a regular expression for one in the base model, since these names differ between versions


@dataclass(frozen=True)
class Quirk:
    """A constant that differs in Transformers' code, and that matters only for some weights."""

    what: str
    buffer: str  # the last part of its name in timm
    factor: float  # that makes it Transformers'


@dataclass(frozen=True, kw_only=True)
class Family:
    """Each function takes a built timm model, whose weights may be on the meta device, or else a `Config`."""

    name: str  # Transformers' `model_type`, and the prefix of its base model's tensors
    title: str
    paper: str  # on arXiv
    timm_class: type[nn.Module]
    timm_modules: str  # those of `timm.models` that define such models
    claims: Callable[[Any], bool] = lambda model: True  # decides between families with the same timm class
    layers: str  # the classes that the model may be made of, beside `structure.PLAIN`
    classifier: str | None  # Transformers' classes for a model with a head, and for one without
    backbone: str | None
    config: Callable[[Any], Config]  # raises `NotRepresentableError`
    rules: Callable[[Any], Sequence[Rule]]  # timm's names to the names on disk
    probes: Callable[[Config], list[Probe]]
    arguments: Callable[[Config], dict[str, Any]] = lambda config: {}  # for `timm.create_model`, as JSON holds them
    quirk: Quirk | None = None
    limits: tuple[str, ...] = ()  # for the card

    def transformers_class(self, model: Any) -> str | None:
        return self.classifier if model.num_classes else self.backbone


def stages(count: int, timm: Callable[[int], str], transformers: str) -> list[Probe]:
    return [Probe(f"stage {s + 1}", timm(s), transformers.format(s)) for s in range(count)]
