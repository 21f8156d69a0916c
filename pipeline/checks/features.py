"""Both models compute the same features, stage by stage, and the same outputs.

In fp32 a wrong epsilon hides within a few times the rounding noise. In fp64 the noise is nine orders of
magnitude lower and the fault is not, so fp64 proves the computation, and fp32 what consumers get.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from pipeline.checks import tracing
from pipeline.checks.subject import Finding, Subject, Verdict, distance
from pipeline.checks.tracing import OUTPUT, Features
from pipeline.models import probes
from pipeline.models.families.family import Probe

FP64_TOLERANCE = 1e-10  # of a stage's largest feature
FP32_NOISE_FACTOR = 10  # times the source's own rounding error, which is measured
TIES_ONLY = 1e-3  # of the largest output: about 1% of a probability


class _Pass(NamedTuple):
    """Both models in one precision."""

    source: Features
    distances: dict[str, float]  # at the stages that both have, in order
    published: torch.Tensor  # its output; its features are compared as they come, which takes less memory


def check(subject: Subject) -> Finding:
    """Compare the features and outputs of both models for one image."""
    published, places = subject.published.load_as_consumer(), _places(subject)
    single = subject.transform(probes.image(500, 375))[None].to(subject.device)
    from_timm = subject.source is subject.in_timm
    quirk = subject.family.quirk if subject.crosses_formats and subject.family else None
    what = "logits" if subject.labels.are_known else "outputs"

    def both(pixels: torch.Tensor) -> _Pass:
        source, distances = tracing.features(subject.reference, places, pixels, quirk), {}

        def compare(stage: str, found: torch.Tensor) -> None:
            if stage in source:
                distances[stage] = distance(source[stage], found.cpu())

        return _Pass(source, distances, tracing.run(published, pixels, places, compare, quirk))

    fp32 = both(single)
    diff, maps = fp32.distances[OUTPUT], f"{len(fp32.distances) - 1} feature maps and the {what}"
    if not subject.crosses_formats and not any(fp32.distances.values()):
        # One library ran both, so there is no rounding noise for a fault to hide in.
        passed, comparisons = f"{maps} equal the source's bit for bit", []
    else:
        fp64 = both(single.double())
        comparisons = list(_comparisons(fp32, fp64, what))
        if quirk:  # so far timm ran with Transformers' constant, which proves all the rest
            untouched = tracing.run(subject.reference if from_timm else published, single)
            diff = distance(untouched, fp32.published if from_timm else fp32.source[OUTPUT])
            comparisons.append((f"{quirk.what}, which matters for these weights", "fp32", diff, comparisons[-1][-1]))
        passed = (
            f"{maps} agree; {what} differ by at most {diff:.1e} in fp32 (the source's own rounding error is "
            f"{distance(fp64.source[OUTPUT], fp32.source[OUTPUT]):.1e}) and {fp64.distances[OUTPUT]:.1e} in fp64"
        )

    for where, precision, found, limit in comparisons:
        if not found <= limit:  # also true of NaN
            detail = f"{where}: {found:.1e} in {precision}, where {limit:.1e} is allowed; {what} move by {diff:.1e}"
            slight = diff <= TIES_ONLY * fp32.source[OUTPUT].abs().max().item()
            return Finding(Verdict.WRONG if slight else Verdict.CHANGES_ANSWERS, detail, diff)
    if (dtype := next(published.parameters()).dtype) != torch.float32:
        return Finding(Verdict.WRONG, f"the model loads as {dtype}, and was compared as torch.float32", diff)
    return Finding(Verdict.SAME, passed, diff)


def _comparisons(fp32: _Pass, fp64: _Pass, what: str) -> Iterator[tuple[str, str, float, float]]:
    """Where, in which precision, the difference and its limit."""
    for stage in fp32.distances:
        exact, where = fp64.source[stage], f"first divergence at {what if stage == OUTPUT else stage}"
        scale = exact.abs().max().item()
        noise = max(distance(exact, fp32.source[stage]), scale * torch.finfo(torch.float32).eps)
        yield where, "fp64", fp64.distances[stage], FP64_TOLERANCE * scale
        yield where, "fp32", fp32.distances[stage], FP32_NOISE_FACTOR * noise


def _places(subject: Subject) -> list[Probe]:
    """Return the modules at which the features are compared."""
    if subject.in_transformers:
        return subject.family.probes(subject.in_transformers.full_config.to_dict()) if subject.family else []
    # Both are timm's, which names the ends of its stages.
    info = getattr(subject.reference, "feature_info", [])
    ends = [stage["module"] for stage in getattr(info, "info", info)]
    return [Probe(name, name, "") for name in ends[:: -max(1, len(ends) // 4)][::-1]]
