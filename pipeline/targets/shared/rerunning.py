"""Run a finished release's exports beside its weights, on synthetic images and with tolerances of hubship's own."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pipeline import tasks
from pipeline.models import folders, probes
from pipeline.models.records import ModelFiles
from pipeline.targets.base import Target
from pipeline.targets.shared import comparison
from pipeline.targets.shared.comparison import Case
from pipeline.tasks.base import Labels

# These bound a lossy export's error, as a share of the outputs' own spread.
ROUNDED_TOLERANCE = 0.05  # for one that only stores its weights in fewer bits
QUANTISED_TOLERANCE = 0.6  # for one that also computes in them; two ImageNet models differ by 0.8 or more
_SCENES = 16
_SIZES = ((500, 375), (333, 500), (640, 480), (256, 256))
_FEW_OUTPUTS = 10


class Reference:
    """A release's weights as their own library runs them. They are loaded once, however many exports follow."""

    def __init__(self, model: ModelFiles) -> None:
        folder = folders.of(model)
        folder.require_safe()
        self._model, self._transform = folder.load(), folder.transform()

    @cached_property
    def _probes(self) -> list[Case]:
        return self._cases(probes.image(*size) for size in _SIZES)

    @cached_property
    def _scenes(self) -> list[Case]:
        # On the probes' noise, an honest int8 file errs as much as another model differs. On these it does not.
        return self._cases(map(probes.scene, range(_SCENES)))

    def _cases(self, images: Iterable[Image.Image]) -> list[Case]:
        with torch.no_grad():
            return list(comparison.computed_cases(self._model, map(self._transform, images)))

    def compare(self, target: Target, folder: Path, storage: str) -> tuple[bool, str]:
        """Return whether the export in the release's `folder` computes what the weights do, and the figures."""
        is_quantised = target.precision != "fp32"
        cases = self._scenes if is_quantised else self._probes
        with target.opened_for_streams(folder) as forward:  # Only the outputs count here, so any task will do.
            found = comparison.compare(self._model, tasks.of(Labels(outputs=0)), forward, cases)
        tolerance = None if target.is_lossy else target.tolerance(found, storage)
        if tolerance is None:
            error = _relative_error(*found.outputs)
            tolerance = QUANTISED_TOLERANCE if is_quantised else ROUNDED_TOLERANCE
            figures = f"the error is {error:.1%} of the outputs, where {tolerance:.0%} is allowed"
        else:
            error = found.max_diff
            figures = f"the largest error is {error:.1e}, where {tolerance:.1e} is allowed"
        verdict = "follows the weights" if error <= tolerance else "does not compute what the weights do"
        return error <= tolerance, f"it {verdict}; on {found.images} synthetic images {figures}"


def _relative_error(wanted: np.ndarray, got: np.ndarray) -> float:
    """Return the size of an export's errors, divided by that of the model's outputs."""
    # Models that were trained alike share an offset of all their outputs, which must not count as agreement.
    spread = wanted - wanted.mean(1, keepdims=True) if wanted.shape[1] >= _FEW_OUTPUTS else wanted
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(spread))
