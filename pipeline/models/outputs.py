"""Proves that a model folder which hubship wrote computes what the model that it was made from does."""

from typing import Any

import torch

from pipeline.core.errors import CheckError
from pipeline.models import folders, probes
from pipeline.models.folders.base import output_of
from pipeline.models.records import ModelFiles

TOLERANCE = 1e-4  # relative to the largest output; it allows for sums in another order


def require_same(written: ModelFiles, original: Any, what: str) -> None:
    """Raise unless the folder gives the outputs of `original`, which `what` names, on probe images."""
    folder = folders.of(written)
    pixels = probes.batch(folder.transform())
    with torch.no_grad():
        actual, expected = output_of(folder.load().eval()(pixels)), output_of(original.eval()(pixel_values=pixels))
    error = ((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-12)).item()
    if not error <= TOLERANCE:
        raise CheckError(
            f"The imported model's outputs differ from those of {what}, by {error:.1e} of the largest.",
            "Check that its weights are finite, and that its settings are those of the training.",
        )
