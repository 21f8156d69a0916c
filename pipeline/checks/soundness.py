"""Refuses a source that is no working model, which the five checks would pass since its release equals it."""

import torch

from pipeline.checks import tracing
from pipeline.checks.subject import Subject
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import devices, probes


def require_varying_output(subject: Subject) -> None:
    """Raise if the source gives two different images the same output, or an output that is not finite."""
    with explained("The source does not run on its own preprocessing"), devices.full_precision():
        images = probes.batch(subject.transform).to(subject.device)
        first, second = tracing.forward(subject.reference, images).view(2, -1)
        # An untrained network can differ by less than fp32 resolves, and is no constant.
        constant = torch.equal(first, second) and torch.equal(
            *tracing.forward(subject.reference, images.double()).view(2, -1)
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
