"""Key rules: a table that moves tensors between two naming schemes, in either direction.

In a pattern, `{i}` is a number, `{i+1}` is that number plus one, and `*` is a layer's weight, bias or statistic.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import torch

from pipeline.formats.tensors import same_bits

type Tensors = Mapping[str, torch.Tensor]

_PLACEHOLDER = re.compile(r"\{(\w+)(?:\+(\d+))?\}|\*")
_ANY_TENSOR = "(weight|bias|running_mean|running_var|num_batches_tracked)"


class RuleError(ValueError):
    """The rules do not account for every key exactly once."""


@dataclass(frozen=True)
class Rename:
    source: str
    target: str

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Compute(Rename):
    """A tensor that changes on its way. `backward` must undo `forward` bit for bit."""

    how: str
    forward: Callable[[torch.Tensor], torch.Tensor]
    backward: Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Split:
    """Equal parts along the first dimension."""

    source: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Drop:
    source: str
    reason: str
    targets = ()


@dataclass(frozen=True)
class Add:
    """A tensor that only the target has."""

    target: str
    how: str
    make: Callable[[], torch.Tensor] | None = None  # None: tolerated in other people's files, and never written


_Move = Rename | Split | Drop
Rule = _Move | Add


def linear_from_convolution(source: str, target: str) -> tuple[Rule, Rule]:
    """For a 1x1 convolution that is a linear layer in the target. Both names end in a dot."""
    how = "flattened from a 1x1 convolution"
    weight = Compute(source + "weight", target + "weight", how, lambda t: t.flatten(1), lambda t: t[..., None, None])
    return weight, Rename(source + "bias", target + "bias")


def forward(rules: Sequence[Rule], tensors: Tensors) -> dict[str, torch.Tensor]:
    """Source names to target names. What is only moved is a view, not a copy."""
    moved = {rule.target: rule.make() for rule in rules if isinstance(rule, Add) and rule.make}
    for key, tensor in tensors.items():
        rule, values = _only_match(_sources(rules), key)
        tensor = rule.forward(tensor) if isinstance(rule, Compute) else tensor
        count = len(rule.targets)
        if count > 1 and len(tensor) % count:
            raise RuleError(f"{key} has {len(tensor)} rows, which do not split into {count} equal parts")
        parts = tensor.chunk(count) if count > 1 else (tensor,) * count
        for pattern, part in zip(rule.targets, parts, strict=True):
            target = _fill(pattern, values)
            if target in moved:
                raise RuleError(f"two tensors map to {target}")
            moved[target] = part
    return moved


def backward(rules: Sequence[Rule], tensors: Tensors) -> dict[str, torch.Tensor]:
    """Target names to source names. What `forward` dropped stays absent."""
    return dict(each_backward(rules, tensors))


def each_backward(rules: Sequence[Rule], tensors: Tensors) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time, since joining parts copies them."""
    added = {rule.target for rule in rules if isinstance(rule, Add)}
    groups: dict[str, tuple[Rule, list[str]]] = {}
    for key in (key for key in tensors if key not in added):
        rule, values = _only_match(_targets(rules), key)
        source, parts = _fill(rule.source, values), [_fill(pattern, values) for pattern in rule.targets]
        if groups.setdefault(source, (rule, parts))[1] != parts:
            raise RuleError(f"two tensors map back to {source}")
    for source, (owner, parts) in groups.items():
        stored = _join(source, parts, tensors)
        yield source, _undo(owner, parts[0], stored) if isinstance(owner, Compute) else stored


def rule_for(rules: Sequence[Rule], key: str) -> Rule:
    return _only_match(_sources(rules), key)[0]


def knows_target(rules: Sequence[Rule], key: str) -> bool:
    added = (rule.target for rule in rules if isinstance(rule, Add))
    return key in added or any(_match(pattern, key) is not None for _, pattern in _targets(rules))


def _sources(rules: Sequence[Rule]) -> Iterator[tuple[_Move, str]]:
    return ((rule, rule.source) for rule in rules if not isinstance(rule, Add))


def _targets(rules: Sequence[Rule]) -> Iterator[tuple[_Move, str]]:
    return ((rule, pattern) for rule, _ in _sources(rules) for pattern in rule.targets)


def _undo(rule: Compute, key: str, stored: torch.Tensor) -> torch.Tensor:
    with suppress(RuntimeError, IndexError):  # another shape
        if same_bits(rule.forward(original := rule.backward(stored)), stored):
            return original
    raise RuleError(f"{key} is not timm's tensor {rule.how}")


def _join(source: str, parts: list[str], tensors: Tensors) -> torch.Tensor:
    if missing := [part for part in parts if part not in tensors]:
        raise RuleError(f"{missing[0]} is missing")
    # torch.cat would hide both: it promotes types, and joins parts of any length.
    if len({(tensors[part].shape, tensors[part].dtype) for part in parts}) > 1:
        raise RuleError(f"the parts of {source} differ in shape or type")
    return torch.cat([tensors[part] for part in parts]) if len(parts) > 1 else tensors[parts[0]]


def _only_match(candidates: Iterable[tuple[_Move, str]], key: str) -> tuple[_Move, dict[str, int | str]]:
    matches = [(rule, values) for rule, pattern in candidates if (values := _match(pattern, key)) is not None]
    if len(matches) != 1:
        raise RuleError(f"{len(matches) or 'no'} rules account for {key}")
    return matches[0]


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    regex, end = "", 0
    for hole in _PLACEHOLDER.finditer(pattern):
        regex += re.escape(pattern[end : hole.start()]) + ("(0|[1-9][0-9]*)" if hole[1] else _ANY_TENSOR)
        end = hole.end()
    return re.compile(regex + re.escape(pattern[end:]))


def _match(pattern: str, key: str) -> dict[str, int | str] | None:
    if not (found := _regex(pattern).fullmatch(key)):
        return None
    values: dict[str, int | str] = {}
    for (name, offset), text in zip(_PLACEHOLDER.findall(pattern), found.groups(), strict=True):
        if not name:
            values["*"] = text
        elif (number := int(text) - int(offset or 0)) >= 0:
            values[name] = number
        else:
            return None
    return values


def _fill(pattern: str, values: Mapping[str, int | str]) -> str:
    return _PLACEHOLDER.sub(
        lambda hole: str(int(values[hole[1]]) + int(hole[2] or 0) if hole[1] else values["*"]), pattern
    )
