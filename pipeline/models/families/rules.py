"""Move tensors between two naming schemes, in either direction, by a table of key rules.

In a pattern, `{i}` is a number, `{i+1}` is that number plus one, and `*` is a layer's weight, bias or statistic.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import torch

from pipeline.formats.tensors import same_bits
from pipeline.models.families.structure import require

type Tensors = Mapping[str, torch.Tensor]

_PLACEHOLDER = re.compile(r"\{(\w+)(?:\+(\d+))?\}|\*")
_ANY_TENSOR = "(weight|bias|running_mean|running_var|num_batches_tracked)"


class RuleError(ValueError):
    """The rules do not account for every key exactly once."""


@dataclass(frozen=True)
class Rename:
    """This rule gives a tensor another name."""

    source: str
    target: str

    @property
    def targets(self) -> tuple[str, ...]:
        """Return the target as a tuple, as `Split` and `Drop` have it."""
        return (self.target,)


@dataclass(frozen=True)
class Compute(Rename):
    """This rule renames a tensor and transforms it. `backward` must undo `forward` bit for bit."""

    how: str  # the transformation, in words for the user
    forward: Callable[[torch.Tensor], torch.Tensor]
    backward: Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Split:
    """This rule splits a tensor into equal parts along its first dimension, one for each target."""

    source: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Drop:
    """This rule leaves out a tensor that only the source has."""

    source: str
    reason: str
    targets = ()


@dataclass(frozen=True)
class Constant:
    """This rule leaves out a tensor that the target lacks, which is exact only while the tensor has one value."""

    source: str
    value: str  # in words for the user
    make: Callable[[], torch.Tensor]
    targets = ()


@dataclass(frozen=True)
class Join:
    """This rule concatenates tensors along their first dimension. Its names have no placeholders."""

    rows: Mapping[str, int]  # each source, in order, with its length
    target: str


@dataclass(frozen=True)
class Add:
    """This rule accounts for a tensor that only the target has."""

    target: str
    how: str  # what it holds or is for, in words for the user
    # Without `make`, the tensor is tolerated in other people's files, but never written.
    make: Callable[[], torch.Tensor] | None = None


_SourceRule = Rename | Split | Drop | Constant
Rule = _SourceRule | Join | Add


def linear_from_convolution(source: str, target: str) -> tuple[Rule, Rule]:
    """Return the rules for a 1x1 convolution that is a linear layer in the target. Both names must end in a dot."""
    how = "flattened from a 1x1 convolution"
    weight = Compute(source + "weight", target + "weight", how, lambda t: t.flatten(1), lambda t: t[..., None, None])
    return weight, Rename(source + "bias", target + "bias")


def forward(rules: Sequence[Rule], tensors: Tensors) -> dict[str, torch.Tensor]:
    """Return the source's tensors under the target's names. A tensor that is renamed or split is not copied."""
    moved = {rule.target: rule.make() for rule in rules if isinstance(rule, Add) and rule.make}
    remaining = dict(tensors)
    for join in _joins(rules):
        if missing := [key for key in join.rows if key not in remaining]:
            raise RuleError(f"{missing[0]} is missing")
        moved[join.target] = torch.cat([remaining.pop(key) for key in join.rows])
    for key, tensor in remaining.items():
        rule, values = _only_match(_sources(rules), key)
        if isinstance(rule, Constant):
            require(same_bits(tensor, rule.make()), f"its {key} is not {rule.value}, and Transformers has none")
        if isinstance(rule, Drop | Constant):
            continue
        tensor = rule.forward(tensor) if isinstance(rule, Compute) else tensor
        count = len(rule.targets)
        if count > 1 and len(tensor) % count:
            raise RuleError(f"{key} has {len(tensor)} rows, which do not split into {count} equal parts")
        parts = tensor.chunk(count) if count > 1 else [tensor]
        for pattern, part in zip(rule.targets, parts, strict=True):
            target = _fill(pattern, values)
            if target in moved:
                raise RuleError(f"two tensors map to {target}")
            moved[target] = part
    return moved


def backward(rules: Sequence[Rule], tensors: Tensors) -> dict[str, torch.Tensor]:
    """Return the target's tensors under the source's names. What `forward` dropped stays absent."""
    return dict(iter_backward(rules, tensors))


def iter_backward(rules: Sequence[Rule], tensors: Tensors) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the items of `backward` one at a time, which saves memory because joining parts copies them."""
    yield from ((rule.source, rule.make()) for rule in rules if isinstance(rule, Constant))
    for join in _joins(rules):
        if (joined := tensors.get(join.target)) is not None:
            if len(joined) != sum(join.rows.values()):
                raise RuleError(f"{join.target} has {len(joined)} rows, and its parts have {sum(join.rows.values())}")
            yield from zip(join.rows, joined.split(list(join.rows.values())), strict=True)
    literal = _literal_targets(rules)
    groups: dict[str, tuple[Rule, list[str]]] = {}
    for key in (key for key in tensors if key not in literal):
        rule, values = _only_match(_targets(rules), key)
        source, parts = _fill(rule.source, values), [_fill(pattern, values) for pattern in rule.targets]
        if groups.setdefault(source, (rule, parts))[1] != parts:
            raise RuleError(f"two tensors map back to {source}")
    for source, (owner, parts) in groups.items():
        stored = _join(source, parts, tensors)
        yield source, _undo(owner, parts[0], stored) if isinstance(owner, Compute) else stored


def rule_for(rules: Sequence[Rule], key: str) -> Rule:
    """Return the rule for a source key, or raise `RuleError` unless exactly one matches."""
    return next((join for join in _joins(rules) if key in join.rows), None) or _only_match(_sources(rules), key)[0]


def knows_target(rules: Sequence[Rule], key: str) -> bool:
    """Return whether any rule accounts for this key of the target."""
    return key in _literal_targets(rules) or any(_match(pattern, key) is not None for _, pattern in _targets(rules))


def _joins(rules: Sequence[Rule]) -> list[Join]:
    return [rule for rule in rules if isinstance(rule, Join)]


def _literal_targets(rules: Sequence[Rule]) -> set[str]:
    """Return the targets of the rules that have names instead of patterns."""
    return {rule.target for rule in rules if isinstance(rule, Add | Join)}


def _sources(rules: Sequence[Rule]) -> Iterator[tuple[_SourceRule, str]]:
    """Yield each rule that has one source, with that pattern."""
    return ((rule, rule.source) for rule in rules if not isinstance(rule, Add | Join))


def _targets(rules: Sequence[Rule]) -> Iterator[tuple[_SourceRule, str]]:
    """Yield each target pattern with its rule, except those of `Add` and `Join` rules."""
    return ((rule, pattern) for rule, _ in _sources(rules) for pattern in rule.targets)


def _undo(rule: Compute, key: str, stored: torch.Tensor) -> torch.Tensor:
    """Return the tensor from which the rule computes `stored`, or raise `RuleError` if there is none."""
    with suppress(RuntimeError, IndexError):  # raised if `stored` has an unexpected shape
        if same_bits(rule.forward(original := rule.backward(stored)), stored):
            return original
    raise RuleError(f"{key} is not timm's tensor {rule.how}")


def _join(source: str, parts: list[str], tensors: Tensors) -> torch.Tensor:
    """Return the tensor `source`, concatenated from its parts if it was split."""
    if missing := [part for part in parts if part not in tensors]:
        raise RuleError(f"{missing[0]} is missing")
    # torch.cat would hide a mismatch, since it promotes types and joins parts of any length.
    if len({(tensors[part].shape, tensors[part].dtype) for part in parts}) > 1:
        raise RuleError(f"the parts of {source} differ in shape or type")
    return torch.cat([tensors[part] for part in parts]) if len(parts) > 1 else tensors[parts[0]]


def _only_match(candidates: Iterable[tuple[_SourceRule, str]], key: str) -> tuple[_SourceRule, dict[str, int | str]]:
    """Return the one rule whose pattern matches `key` and the values of its placeholders, or raise `RuleError`."""
    matches = [(rule, values) for rule, pattern in candidates if (values := _match(pattern, key)) is not None]
    if len(matches) != 1:
        raise RuleError(f"{len(matches) or 'no'} rules account for {key}")
    return matches[0]


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    """Compile a pattern to a regular expression with one group for each placeholder."""
    regex, end = "", 0
    for match in _PLACEHOLDER.finditer(pattern):
        regex += re.escape(pattern[end : match.start()]) + ("(0|[1-9][0-9]*)" if match[1] else _ANY_TENSOR)
        end = match.end()
    return re.compile(regex + re.escape(pattern[end:]))


def _match(pattern: str, key: str) -> dict[str, int | str] | None:
    """Return the value of each placeholder if `key` matches the pattern, and otherwise None."""
    if not (match := _regex(pattern).fullmatch(key)):
        return None
    values: dict[str, int | str] = {}
    for (name, offset), text in zip(_PLACEHOLDER.findall(pattern), match.groups(), strict=True):
        if not name:
            values["*"] = text
        elif (number := int(text) - int(offset or 0)) >= 0:
            values[name] = number
        else:
            return None
    return values


def _fill(pattern: str, values: Mapping[str, int | str]) -> str:
    """Return the key that the pattern gives with these values for its placeholders."""
    return _PLACEHOLDER.sub(
        lambda match: str(int(values[match[1]]) + int(match[2] or 0) if match[1] else values["*"]), pattern
    )
