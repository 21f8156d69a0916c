"""Refuses a source that is no working model, which the five checks would pass since its release equals it."""

import torch

from pipeline.checks import tracing
from pipeline.checks.records import Verified
from pipeline.checks.subject import Subject, distance
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import devices, probes

_CLEARLY = 1e-3  # of the largest output; rounding does not make a constant vary this much


def require_varying_output(subject: Subject, verified: Verified) -> None:
    """Raise if the source gives two different images the same output, or an output that is not finite.

    Checks that passed have run the source on two images already, so it runs again only if that leaves a doubt.
    """
    with explained("The source does not run on its own preprocessing"), devices.full_precision():
        images = probes.batch(subject.transform).to(subject.device)
        if all(check.ok for check in verified.checks) and _are_finite_and_vary(subject.source_outputs.in_fp32()):
            return
        first, second = (tracing.forward(subject.reference, image) for image in images.split(1))
        # An untrained network can differ by less than fp32 resolves, and is no constant.
        constant = torch.equal(first, second) and torch.equal(
            *(tracing.forward(subject.reference, image) for image in images.double().split(1))
        )
    if not (first.isfinite().all() and second.isfinite().all()):
        raise InputError(
            "The model's output is not finite, although its weights are.",
            "Its training has diverged, or a batch norm has a negative variance. Release an earlier checkpoint.",
        )
    if constant:
        raise InputError(
            "The model gives a constant output: it is the same for every image.",
            "Its head is all zeros, or a layer before it is dead. Check that these are the trained weights.",
        )


def _are_finite_and_vary(outputs: list[torch.Tensor]) -> bool:
    are_finite = all(output.isfinite().all() for output in outputs)
    return are_finite and any(distance(other, outputs[0]) > _CLEARLY * other.abs().max() for other in outputs[1:])
