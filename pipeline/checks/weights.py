"""Every tensor maps to the source's, bit for bit, and Transformers loads each one."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from pipeline.checks.subject import Finding, Subject, Verdict, abridged
from pipeline.formats.tensors import same_bits
from pipeline.models import families
from pipeline.models.families import rules
from pipeline.models.families.family import Family

# Buffers that no answer depends on: both libraries derive the one, and only training reads the other.
_INERT = ("relative_position_index", "num_batches_tracked")


class _Comparison(NamedTuple):
    tensors: int
    changed: list[str]
    missing: Collection[str]
    extra: Collection[str]
    computed: Collection[str] = ()  # how, for each kind of tensor that is not just moved


def check(subject: Subject) -> Finding | None:
    """Compare the tensors of both models. Return None where no key rules connect the two."""
    source, published, family = subject.source, subject.published, subject.family
    if not subject.in_transformers:
        found = _compare(subject.reference.state_dict(), published.load().state_dict().items())
    elif not subject.in_timm:
        found = _compare(source.stored_tensors(), published.stored_tensors().items())
    elif not family:
        return None
    else:
        in_timm = subject.reference if source is subject.in_timm else published.load()
        if families.nearest(in_timm) is not family:
            return Finding(Verdict.CHANGES_ANSWERS, f"one is a {family.title}, the other a {type(in_timm).__name__}")
        try:
            found = _compare_by_rules(family, in_timm, subject.in_transformers.stored_tensors())
        except rules.RuleError as error:
            return Finding(Verdict.WRONG, f"the tensors on disk do not map back: {error}")
        del in_timm  # This frees its memory before Transformers loads the files again.
        if published is subject.in_timm:  # timm has every tensor that it needs, so the source's leftovers are no loss.
            found = found._replace(missing=(), extra=[key for key in found.missing if not key.endswith(_INERT)])
    _, report = published.load_in_transformers()
    if not (subject.in_timm or found.extra):  # Whatever is unused, the source has too.
        report["unexpected_keys"] = ()
    return max(_findings(found, report), key=lambda finding: finding.verdict)


def _findings(found: _Comparison, report: dict[str, Any]) -> Iterator[Finding]:
    for keys, verdict, text in (
        (found.missing, Verdict.CHANGES_ANSWERS, "nothing on disk maps back to {}"),
        (report["missing_keys"], Verdict.CHANGES_ANSWERS, "Transformers finds no {}, and leaves that random"),
        (found.changed, Verdict.WRONG, "the bits differ from the source's in {}"),
        (found.extra, Verdict.UNTIDY, "the source has no {}"),
        (report["unexpected_keys"], Verdict.UNTIDY, "Transformers does not use {}"),
    ):
        if telling := [key for key in keys if not key.endswith(_INERT)]:
            yield Finding(verdict, text.format(abridged(telling)))
        elif keys:
            yield Finding(Verdict.UNTIDY, text.format(abridged(keys)) + ", on which no answer depends")
    computed = "".join(f"; some are stored {how}" for how in found.computed)
    same = (
        f"all {found.tensors} tensors equal the source's bit for bit{computed}; none is missing or unexpected at load"
    )
    yield Finding(Verdict.SAME, same)


def _compare_by_rules(family: Family, model: Any, stored: rules.Tensors) -> _Comparison:
    table = family.rules(model)
    owners = {key: rules.rule_for(table, key) for key in families.tensors(model)}
    kept = {key: tensor for key, tensor in families.tensors(model).items() if not isinstance(owners[key], rules.Drop)}
    known, unknown = families.split_by_rules(family, model, stored)
    found = _compare(kept, rules.iter_backward(table, known))
    made = [rule for rule in table if isinstance(rule, rules.Add) and rule.make]
    computed = {rule.how for rule in (*owners.values(), *made) if isinstance(rule, rules.Compute | rules.Add)}
    wrong = [rule.target for rule in made if rule.make and not _equal(rule.make(), known.get(rule.target))]
    return found._replace(changed=found.changed + wrong, extra=[*found.extra, *unknown], computed=sorted(computed))


def _compare(wanted: rules.Tensors, found: Iterable[tuple[str, torch.Tensor]]) -> _Comparison:
    equal = {key: key in wanted and _equal(wanted[key], tensor) for key, tensor in found}
    changed = [key for key in wanted if not equal.get(key, True)]
    return _Comparison(len(wanted), changed, wanted.keys() - equal.keys(), equal.keys() - wanted.keys())


def _equal(a: torch.Tensor, b: torch.Tensor | None) -> bool:
    """Half precision equals the fp32 that it loads as."""
    return b is not None and same_bits(*(t.float() if t.element_size() == 2 else t for t in (a, b)))
