"""Every tensor on disk maps back to the source's, bit for bit, and Transformers loads each one."""

import torch
from safetensors.torch import load_file

from pipeline.checks.subject import Finding, Subject, some
from pipeline.families import rules
from pipeline.models import pretrained
from pipeline.records import WEIGHTS
from pipeline.sources import timm_model


def check(subject: Subject) -> Finding:
    table = subject.family.rules
    stored = load_file(subject.folder / WEIGHTS)
    try:
        returned = rules.backward(table, stored)
    except rules.RuleError as error:
        return Finding(False, f"the names on disk do not map back: {error}")
    source = {key: t for key, t in timm_model.tensors(subject.source).items() if not rules.is_dropped(table, key)}
    if missing := source.keys() - returned.keys():
        return Finding(False, f"nothing on disk maps back to {some(missing)}")
    if extra := returned.keys() - source.keys():
        return Finding(False, f"the source has no {some(extra)}")
    if changed := [key for key in source if not _same_bits(source[key], returned[key])]:
        return Finding(False, f"the bits differ from the source's in {some(changed)}")

    _, report = pretrained.model_and_report(subject.folder)
    for kind in ("missing_keys", "unexpected_keys", "mismatched_keys"):
        if report[kind]:
            return Finding(False, f"Transformers reports {kind.replace('_', ' ')}: {some(report[kind])}")
    return Finding(True, f"all {len(stored)} tensors map back bit for bit; none is missing or unexpected at load")


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    # As bytes, since 0.0 == -0.0 and NaN != NaN.
    return (a.dtype, a.shape) == (b.dtype, b.shape) and torch.equal(
        a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8)
    )
