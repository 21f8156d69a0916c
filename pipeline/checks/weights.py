"""Check that every tensor maps to the source's bit for bit, and that Transformers loads each one."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from pipeline.checks.subject import Finding, Subject, Verdict, abridged
from pipeline.formats.tensors import same_bits
from pipeline.models import families
from pipeline.models.families import rules
from pipeline.models.families.family import Family

# No answer depends on these buffers: both libraries recompute the first, and only training reads the second.
_HARMLESS_BUFFERS = ("relative_position_index", "num_batches_tracked")


class _Comparison(NamedTuple):
    """This lists the keys at which two sets of tensors differ."""

    tensors: int  # how many were expected
    changed: list[str]
    missing: Collection[str]
    extra: Collection[str]
    shared: float  # the share of the values that lie in tensors which are equal, or only rounded to half precision
    computed: Collection[str] = ()  # describes each kind of tensor that is computed rather than just renamed


def check(subject: Subject) -> Finding | None:
    """Compare the tensors of both models. Return None where no key rules connect the two."""
    source, published, family = subject.source, subject.published, subject.family
    if not subject.in_transformers:
        diff = _compare(subject.reference.state_dict(), published.load().state_dict().items())
    elif not subject.in_timm:
        diff = _compare(source.stored_tensors(), published.stored_tensors().items())
    elif not family:
        return None
    else:
        timm_model = subject.reference if source is subject.in_timm else published.load()
        if families.nearest(timm_model) is not family:
            detail = f"one is a {family.title}, the other a {type(timm_model).__name__}"
            return Finding(Verdict.CHANGES_ANSWERS, detail, shared=0)
        try:
            diff = _compare_by_rules(family, timm_model, subject.in_transformers.stored_tensors())
        except rules.RuleError as error:
            return Finding(Verdict.WRONG, f"the tensors on disk do not map back: {error}")
        del timm_model  # This frees its memory before Transformers loads the files again.
        # Here the source was mapped onto the published model, so a "missing" tensor is one that the source lacks.
        # timm has every tensor that it needs, so the source's leftovers are no loss.
        if published is subject.in_timm:
            extra = [key for key in diff.missing if not key.endswith(_HARMLESS_BUFFERS)]
            diff = diff._replace(missing=(), extra=extra)
    _, report = published.load_in_transformers()
    if not (subject.in_timm or diff.extra):  # The source has any unused tensor too.
        report["unexpected_keys"] = ()
    return max(_findings(diff, report), key=lambda finding: finding.verdict)._replace(shared=diff.shared)


def _findings(diff: _Comparison, report: dict[str, Any]) -> Iterator[Finding]:
    """Yield a finding for each kind of difference, and last the one that stands if there is none.

    `report` is Transformers' list of the keys that it could not load.
    """
    for keys, verdict, text in (
        (diff.missing, Verdict.CHANGES_ANSWERS, "nothing on disk maps back to {}"),
        (report["missing_keys"], Verdict.CHANGES_ANSWERS, "Transformers finds no {}, and leaves that random"),
        (diff.changed, Verdict.WRONG, "the bits differ from the source's in {}"),
        (diff.extra, Verdict.UNTIDY, "the source has no {}"),
        (report["unexpected_keys"], Verdict.UNTIDY, "Transformers does not use {}"),
    ):
        if significant := [key for key in keys if not key.endswith(_HARMLESS_BUFFERS)]:
            yield Finding(verdict, text.format(abridged(significant)))
        elif keys:
            yield Finding(Verdict.UNTIDY, text.format(abridged(keys)) + ", on which no answer depends")
    computed = "".join(f"; some are stored {how}" for how in diff.computed)
    equal = f"all {diff.tensors} tensors equal the source's bit for bit{computed}"
    yield Finding(Verdict.SAME, f"{equal}; none is missing or unexpected at load")


def _compare_by_rules(family: Family, model: Any, stored: rules.Tensors) -> _Comparison:
    """Map the tensors `stored` for Transformers back to timm's names, and compare them with the timm model's."""
    table = family.rules(model)
    rule_of = {key: rules.rule_for(table, key) for key in families.tensors(model)}
    kept = {key: tensor for key, tensor in families.tensors(model).items() if not isinstance(rule_of[key], rules.Drop)}
    known, unknown = families.split_by_rules(family, model, stored)
    diff = _compare(kept, rules.iter_backward(table, known))
    added = [rule for rule in table if isinstance(rule, rules.Add) and rule.make]
    computed = {rule.how for rule in (*rule_of.values(), *added) if isinstance(rule, rules.Compute | rules.Add)}
    wrong = [rule.target for rule in added if rule.make and not _equal(rule.make(), known.get(rule.target))]
    return diff._replace(changed=diff.changed + wrong, extra=[*diff.extra, *unknown], computed=sorted(computed))


def _compare(expected: rules.Tensors, actual: Iterable[tuple[str, torch.Tensor]]) -> _Comparison:
    equal, shared = {}, 0
    for key, tensor in actual:
        equal[key] = key in expected and _equal(expected[key], tensor)
        if equal[key] or (key in expected and _is_rounded(expected[key], tensor)):
            shared += tensor.numel()
    changed = [key for key in expected if not equal.get(key, True)]
    missing, extra = expected.keys() - equal.keys(), equal.keys() - expected.keys()
    values = sum(tensor.numel() for tensor in expected.values())
    return _Comparison(len(expected), changed, missing, extra, shared / max(1, values))


def _is_rounded(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Return whether one tensor is what remains of the other in bf16 or fp16."""
    return a.shape == b.shape and any(torch.equal(a.to(half), b.to(half)) for half in (torch.bfloat16, torch.float16))


def _equal(a: torch.Tensor, b: torch.Tensor | None) -> bool:
    """Return whether two tensors have the same bits, after widening half precision to fp32 as loading does."""
    return b is not None and same_bits(*(t.float() if t.element_size() == 2 else t for t in (a, b)))
