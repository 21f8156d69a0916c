"""Key rules: a table that moves tensors between two naming schemes, in either direction.

In a pattern, `{i}` is a number, `{i+1}` is that number plus one, and `*` is `weight` or `bias`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import torch

Tensors = Mapping[str, torch.Tensor]

_PLACEHOLDER = re.compile(r"\{(\w+)(?:\+(\d+))?\}|\*")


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
class Split:
    """Equal parts along the first dimension."""

    source: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Drop:
    source: str
    reason: str
    targets = ()


Rule = Rename | Split | Drop


def forward(rules: Sequence[Rule], tensors: Tensors) -> dict[str, torch.Tensor]:
    """Source names to target names. The results are views, not copies."""
    moved: dict[str, torch.Tensor] = {}
    for key, tensor in tensors.items():
        rule, values = _only_match(((rule, rule.source) for rule in rules), key)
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
    groups: dict[str, list[str]] = {}
    for key in tensors:
        rule, values = _only_match(((rule, pattern) for rule in rules for pattern in rule.targets), key)
        source, parts = _fill(rule.source, values), [_fill(pattern, values) for pattern in rule.targets]
        if groups.setdefault(source, parts) != parts:
            raise RuleError(f"two tensors map back to {source}")
    return {source: _join(source, parts, tensors) for source, parts in groups.items()}


def is_dropped(rules: Sequence[Rule], key: str) -> bool:
    return isinstance(_only_match(((rule, rule.source) for rule in rules), key)[0], Drop)


def _join(source: str, parts: list[str], tensors: Tensors) -> torch.Tensor:
    if missing := [part for part in parts if part not in tensors]:
        raise RuleError(f"{missing[0]} is missing")
    # torch.cat would hide both: it promotes types, and joins parts of any length.
    if len({(tensors[part].shape, tensors[part].dtype) for part in parts}) > 1:
        raise RuleError(f"the parts of {source} differ in shape or type")
    return torch.cat([tensors[part] for part in parts]) if len(parts) > 1 else tensors[parts[0]]


def _only_match(candidates: Iterable[tuple[Rule, str]], key: str) -> tuple[Rule, dict[str, int | str]]:
    matches = [(rule, values) for rule, pattern in candidates if (values := _match(pattern, key)) is not None]
    if len(matches) != 1:
        raise RuleError(f"{len(matches) or 'no'} rules account for {key}")
    return matches[0]


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    regex, end = "", 0
    for hole in _PLACEHOLDER.finditer(pattern):
        regex += re.escape(pattern[end : hole.start()]) + ("(0|[1-9][0-9]*)" if hole[1] else "(weight|bias)")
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
