"""What a family file declares."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from pipeline.families.rules import Rule

T = TypeVar("T")


class NotRepresentableError(Exception):
    """The Transformers class cannot express this model exactly. The message says what stands in the way."""


@dataclass(frozen=True)
class Probe:
    """A point where both implementations compute the same features, as a module name in each."""

    name: str
    source: str
    target: str


@dataclass(frozen=True)
class Family:
    name: str  # Transformers' `model_type`, and the name of the card's template
    timm_class: type[nn.Module]
    transformers_class: str
    config: Callable[[Any], dict[str, Any]]  # reads a built model, whose weights may be on the meta device
    rules: tuple[Rule, ...]  # timm's names to the names on disk
    probes: Callable[[Any], list[Probe]]


def uniform(what: str, values: Iterable[T]) -> T:
    """The one value of something that the config holds once for the whole model."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) != 1:
        raise NotRepresentableError(f"its {what} varies ({', '.join(map(str, distinct))}), and the config holds one")
    return distinct[0]


def require(condition: bool, obstacle: str) -> None:
    if not condition:
        raise NotRepresentableError(obstacle)
