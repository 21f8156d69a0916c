"""Compares a release with what a user's own module and transform were observed to compute."""

from collections.abc import Mapping
from functools import partial

import torch

from pipeline.checks import features, tracing
from pipeline.checks.records import Check, Verified
from pipeline.checks.subject import Subject, distance
from pipeline.models import devices, probes

INPUT, FP32, FP64 = "input", "outputs/fp32", "outputs/fp64"
FP32_ONLY_TOLERANCE = 1e-5  # of the largest output, for a module that does not run in fp64

type Observations = Mapping[str, torch.Tensor]


def pixels_key(image: int, variant: int) -> str:
    """Return the name of one probe's pixels. Variant 0 is the transform's own, and the others are its portable ones."""
    return f"pixels/{image}/{variant}"


def confirm(verified: Verified, subject: Subject, observations: Observations, edge: int) -> Verified:
    """Return the results with `features` and `processor` held to the observations too.

    The other checks then rest on the user's objects as well: the weights and the labels are those that were given, and
    `pipeline()` is compared with a network and a processor that equal the user's.
    """
    with devices.full_precision():
        found = [_outputs(subject, observations), _pixels(subject, observations, edge)]
    further = {check.name: check for check in found}
    checks = tuple(further.get(check.name, check) if check.ok else check for check in verified.checks)
    return verified.model_copy(update={"checks": checks, "max_logit_diff": further["features"].max_diff})


def _outputs(subject: Subject, observations: Observations) -> Check:
    pixels, wanted = observations[INPUT].to(subject.device), observations[FP32]
    if pixels.shape[1:] != subject.transform(probes.image(500, 375)).shape:
        return Check(name="features", ok=False, detail=f"the module takes an input of {tuple(pixels.shape[1:])}")
    got = subject.published_outputs.for_pixels(
        pixels, lambda x: tracing.forward(subject.published.load_as_consumer(), x)
    )
    scale = wanted.abs().max().item()
    if got.shape != wanted.shape:
        return Check(name="features", ok=False, detail=f"it has {len(got):,} outputs, and the module {len(wanted):,}")
    diff, allowed, exact_enough, in_fp64 = distance(got, wanted), FP32_ONLY_TOLERANCE * scale, True, ""
    if (exact := observations.get(FP64)) is not None:
        allowed = features.FP32_NOISE_FACTOR * max(distance(exact, wanted), scale * torch.finfo(torch.float32).eps)
        in_source = subject.source_outputs.for_pixels(pixels.double(), partial(tracing.forward, subject.reference))
        exact_diff = distance(in_source, exact)
        exact_enough, in_fp64 = exact_diff <= features.FP64_TOLERANCE * scale, f" and {exact_diff:.1e} in fp64"
    detail = f"the outputs differ from the module's own by {diff:.1e} in fp32 (up to {allowed:.1e} is allowed){in_fp64}"
    return Check(name="features", ok=diff <= allowed and exact_enough, detail=detail, max_diff=diff)


def _pixels(subject: Subject, observations: Observations, edge: int) -> Check:
    published, images = subject.published.published_transform(), list(probes.of_many_shapes(edge))
    largest, unavoidable = 0.0, 0
    for number, image in enumerate(images):
        got, keys = published(image), (pixels_key(number, variant) for variant in range(3))
        diffs = [distance(got, observations[key]) for key in keys if key in observations]
        if not min(diffs) <= probes.PIXEL_TOLERANCE:
            detail = (
                f"a {image.width}x{image.height} image differs from the transform's pixels by up to {min(diffs):.2g}"
            )
            return Check(name="processor", ok=False, detail=detail)
        largest, unavoidable = max(largest, min(diffs)), unavoidable + (diffs[0] > probes.PIXEL_TOLERANCE)
    detail = f"{len(images)} probe images get the pixels of the given transform within {probes.PIXEL_TOLERANCE:.0e}"
    if unavoidable:
        detail += f"; in {unavoidable} of them only if it resizes with Pillow and rounds the crop as the release does"
    return Check(name="processor", ok=True, detail=detail, max_diff=largest)
