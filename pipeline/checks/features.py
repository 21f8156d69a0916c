"""Check that both models compute the same features, stage by stage, and the same outputs.

In fp32 a wrong epsilon hides within a few times the rounding noise. In fp64 the noise is nine orders of
magnitude lower and the fault is not, so fp64 proves the computation, and fp32 checks what users get.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from pipeline.checks import tracing
from pipeline.checks.subject import Finding, Subject, Verdict, distance
from pipeline.checks.tracing import OUTPUT, Features
from pipeline.models import probes
from pipeline.models.families.family import Probe

FP64_TOLERANCE = 1e-10  # relative to a stage's largest feature
FP32_NOISE_FACTOR = 10  # times the source's own rounding error, which is measured
TIES_ONLY = 1e-3  # relative to the largest output; this moves a probability by about 1%, so only near ties flip


class _Pass(NamedTuple):
    """This holds the results of running both models in one precision."""

    source: Features
    distances: dict[str, float]  # the largest difference at each stage that both models have, in order
    published: torch.Tensor  # only its output, since its features are compared on the fly to save memory


def check(subject: Subject) -> Finding:
    """Compare the features and outputs of both models for one image."""
    published, points = subject.published.load_as_consumer(), _probe_points(subject)
    image = subject.transform(probes.image(500, 375))[None].to(subject.device)
    from_timm = subject.source is subject.in_timm
    quirk = subject.family.quirk if subject.crosses_formats and subject.family else None
    outputs = "logits" if subject.labels.are_known else "outputs"

    def run_both(pixels: torch.Tensor) -> _Pass:
        source, distances = tracing.features(subject.reference, points, pixels, quirk), {}

        def compare(stage: str, actual: torch.Tensor) -> None:
            if stage in source:
                distances[stage] = distance(source[stage], actual.cpu())

        output = tracing.forward(published, pixels, points, compare, quirk)
        if not quirk:  # With it, one of the models is not as its library loads it.
            subject.source_outputs.keep(pixels, source[OUTPUT])
            subject.published_outputs.keep(pixels, output)
        return _Pass(source, distances, output)

    # The fp64 pass needs the most memory, for its early feature maps. So where it is sure to run it goes first, while
    # most of the published weights have not been read from their mapped file.
    fp64 = run_both(image.double()) if subject.crosses_formats else None
    fp32 = run_both(image)
    diff, compared = fp32.distances[OUTPUT], f"{len(fp32.distances) - 1} feature maps and the {outputs}"
    if not fp64 and not any(fp32.distances.values()):
        # One library ran both, so there is no rounding noise for a fault to hide in.
        passed, comparisons = f"{compared} equal the source's bit for bit", []
    else:
        fp64 = fp64 or run_both(image.double())
        comparisons = list(_comparisons(fp32, fp64, outputs))
        if quirk:  # So far timm ran with Transformers' constant. Now measure the effect of that constant itself.
            without_quirk = tracing.forward(subject.reference if from_timm else published, image)
            if from_timm:
                subject.source_outputs.keep(image, without_quirk)
            diff = distance(without_quirk, fp32.published if from_timm else fp32.source[OUTPUT])
            output_limit = comparisons[-1][-1]
            comparisons.append((f"{quirk.what}, which matters for these weights", "fp32", diff, output_limit))
        passed = (
            f"{compared} agree; {outputs} differ by at most {diff:.1e} in fp32 (the source's own rounding error is "
            f"{distance(fp64.source[OUTPUT], fp32.source[OUTPUT]):.1e}) and {fp64.distances[OUTPUT]:.1e} in fp64"
        )

    for where, precision, error, limit in comparisons:
        if not error <= limit:  # Unlike `>`, this also catches NaN.
            detail = f"{where}: {error:.1e} in {precision}, where {limit:.1e} is allowed; {outputs} move by {diff:.1e}"
            slight = diff <= TIES_ONLY * fp32.source[OUTPUT].abs().max().item()
            return Finding(Verdict.WRONG if slight else Verdict.CHANGES_ANSWERS, detail, diff)
    if (dtype := next(published.parameters()).dtype) != torch.float32:
        return Finding(Verdict.WRONG, f"the model loads as {dtype}, and was compared as torch.float32", diff)
    return Finding(Verdict.SAME, passed, diff)


def _comparisons(fp32: _Pass, fp64: _Pass, outputs: str) -> Iterator[tuple[str, str, float, float]]:
    """Yield (location, precision, difference, limit) for each stage, first in fp64 and then in fp32."""
    for stage in fp32.distances:
        exact, where = fp64.source[stage], f"first divergence at {outputs if stage == OUTPUT else stage}"
        scale = exact.abs().max().item()
        noise = max(distance(exact, fp32.source[stage]), scale * torch.finfo(torch.float32).eps)
        yield where, "fp64", fp64.distances[stage], FP64_TOLERANCE * scale
        yield where, "fp32", fp32.distances[stage], FP32_NOISE_FACTOR * noise


def _probe_points(subject: Subject) -> list[Probe]:
    """Return the modules at which the features are compared."""
    if subject.in_transformers:
        return subject.family.probes(subject.in_transformers.full_config.to_dict()) if subject.family else []
    # Both are timm models, whose `feature_info` names the last module of each stage.
    info = getattr(subject.reference, "feature_info", [])
    ends = [stage["module"] for stage in getattr(info, "info", info)]
    stride = max(1, len(ends) // 4)  # A long list is thinned out, counting back from the last stage.
    return [Probe(name, name, "") for name in reversed(ends[::-stride])]
