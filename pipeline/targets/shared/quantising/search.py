"""Searches for the fastest int8 form of an ONNX file that stays within a budget of changed answers."""

import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pipeline.core.errors import InputError
from pipeline.targets.base import ExportError
from pipeline.targets.shared.quantising import estimate, network, running, sensitivity, writing
from pipeline.targets.shared.quantising.estimate import Kind
from pipeline.targets.shared.quantising.layers import Layer

FEWEST_PHOTOS = 8

_CALIBRATION_PHOTOS, _TRIAL_PHOTOS, _SENSITIVITY_PHOTOS = 64, 48, 4  # at most
_AIM = 0.9  # A trial aims at this share of the limit, since its error is only predicted, and lower after a miss.
_SAFER = 0.7  # Each choice is expected to change at most this share of the answers that the one before it changes.
_LEAST_SAVING = 0.02  # of the work. Less than this is not worth the error.
# Of the layers in float, the smallest are stored in fp16, up to a share of all weights, and the others in 8 bits.
# Small layers are the most sensitive for their size. The last share keeps the file below half of the original's size.
_FP16_SHARES = (0.05, 0.35, 0.75)


@dataclass(frozen=True)
class Choice:
    """Describes the int8 file that was written."""

    static_layers: int  # convolutions in integers, with ranges from the calibration photos
    dynamic_layers: int  # linear layers in integers, with ranges from each input
    float_layers: int
    float_layers_in_8_bits: int  # The weights of the other float layers are stored in fp16.
    expected_changes: float  # the percentage of answers
    work: float  # counted for the layers alone, as a share of the original's

    @property
    def depends_on_batch(self) -> bool:
        """Whether a photo's output varies a little with the others in its batch, which share the dynamic ranges."""
        return self.dynamic_layers > 0

    @property
    def method(self) -> str:
        """The method in words."""
        layers = self.static_layers + self.dynamic_layers + self.float_layers
        kinds = [name for name, count in (("static", self.static_layers), ("dynamic", self.dynamic_layers)) if count]
        if not kinds:
            return f"weights only, in 8 bits for {self.float_layers_in_8_bits} of {layers} layers; all run in float"
        return f"per-channel {' and '.join(kinds)} int8, with {self.float_layers} of {layers} layers left in float"


def search(
    fp32_file: Path, int8_file: Path, pixels: Sequence[np.ndarray], kind: Kind, max_drop: float, scored_photos: int
) -> Choice:
    """Write the fastest file that is expected to lose at most `max_drop` points, or the safest if there is none."""
    return next(choices(fp32_file, int8_file, pixels, kind, max_drop, scored_photos))


def choices(
    fp32_file: Path, int8_file: Path, pixels: Sequence[np.ndarray], kind: Kind, max_drop: float, scored_photos: int
) -> Iterator[Choice]:
    """Yield what `search` chooses, and then ever safer choices. Each is written to `int8_file` before it is yielded.

    `pixels` are photos that are not scored, as float32 arrays with the axes (channels, height, width). `kind` says how
    the graph's first output is read. `scored_photos` is the number of other photos on which the loss will be judged.
    """
    if len(pixels) < FEWEST_PHOTOS:
        raise InputError(
            f"An int8 export needs at least {FEWEST_PHOTOS} photos that are not scored, and there are {len(pixels)}.",
            "Give a dataset with more photos.",
        )
    with TemporaryDirectory(dir=int8_file.parent) as scratch:
        trials = _Trials(fp32_file, Path(scratch, "trial", int8_file.name), pixels, kind)
        limit, aim, last_yielded = estimate.allowed_changes(kind, max_drop, scored_photos), _AIM, math.inf
        integer, fp16_shares = trials.network.fastest, list(_FP16_SHARES)
        while fp16_shares:
            if trials.saving(integer) < _LEAST_SAVING:
                integer, fp16_share = frozenset(), fp16_shares.pop(0)
            else:
                fp16_share = _FP16_SHARES[0 if integer == trials.network.fastest else 1]
            choice = trials.attempt(integer, fp16_share)
            changes = choice.expected_changes
            if changes < last_yielded and (changes <= limit or not fp16_shares):
                for file in sorted(trials.file.parent.iterdir(), reverse=True):
                    file.replace(int8_file.with_name(file.name))
                yield choice
                limit, aim, last_yielded = _SAFER * changes, _AIM, changes
            if integer:
                # Changes grow with the error's size, and the layers' squared errors add up.
                integer = trials.retreat(integer, (aim * limit / changes) ** 2 if changes else 0.0)
                aim *= _AIM


class _Trials:
    """Writes int8 forms of one model to `file`, and tries them on photos that took no part in the calibration."""

    def __init__(self, fp32_file: Path, file: Path, pixels: Sequence[np.ndarray], kind: Kind) -> None:
        self.file, self._scratch, self._pixels, self._kind = file, file.parent.parent, pixels, kind
        # The photos may be sorted by class. numpy never changes the numbers of this generator.
        order = np.random.RandomState(0).permutation(len(pixels)).tolist()
        calibration = order[-min(_CALIBRATION_PHOTOS, len(order) // 2) :]
        self._tried_on = order[: min(_TRIAL_PHOTOS, len(order) - len(calibration))]
        self._original = running.outputs(fp32_file, self._photos(order))
        if not np.isfinite(self._original).all():
            raise ExportError("its fp32 outputs are not finite on some photos")
        self.network = network.prepare(fp32_file, lambda: self._photos(calibration), self._scratch)

    def saving(self, integer: frozenset[Layer]) -> float:
        """Return the share of the work that is saved if these layers run in integers."""
        return self.network.work.saved(integer) / self.network.work.total

    def attempt(self, integer: frozenset[Layer], fp16_share: float) -> Choice:
        """Write the file in which these layers run in integers, and measure it."""
        in_8_bits = self._stored_in_8_bits(integer, fp16_share)
        shutil.rmtree(self.file.parent, ignore_errors=True)
        self.file.parent.mkdir()
        writing.write(self.network, integer, in_8_bits, self.file)
        outputs = running.outputs(self.file, self._photos(self._tried_on))
        static_layers = sum(layer.is_convolution for layer in integer)
        return Choice(
            static_layers=static_layers,
            dynamic_layers=len(integer) - static_layers,
            float_layers=len(self.network.inputs) - len(integer),
            float_layers_in_8_bits=len(in_8_bits),
            expected_changes=estimate.changed_answers(self._kind, self._original, outputs),
            work=1 - self.saving(integer),
        )

    def retreat(self, integer: frozenset[Layer], share: float) -> frozenset[Layer]:
        """Return the layers that stay in integers, so that at most this share of their squared error remains.

        The layers that cause the most error for the work that they save go back to float first.
        """
        if not share:
            return frozenset()
        work, errors = self.network.work, self._errors
        kept = [layer for layer in errors if layer in integer]
        allowed = share * sum(errors[layer] for layer in kept)
        while True:
            worst = max(kept, key=lambda layer: errors[layer] / work.lost_without(layer, integer))
            integer = work.worthwhile(integer - {worst})
            kept = [layer for layer in kept if layer in integer]
            if not kept or sum(errors[layer] for layer in kept) <= allowed:
                return integer

    @cached_property
    def _errors(self) -> dict[Layer, float]:
        """Each layer's squared error. It is measured only if the fastest form is not enough."""
        photos = list(self._photos(self._tried_on[:_SENSITIVITY_PHOTOS]))
        return sensitivity.measure(self.network, photos, self._scratch)

    def _stored_in_8_bits(self, integer: frozenset[Layer], fp16_share: float) -> set[Layer]:
        """Return the float layers that remain when the smallest have taken this share of all weights."""
        sizes = {layer: layer.weights(self.network.model.graph).size for layer in self.network.inputs}
        in_float = sorted((layer for layer in sizes if layer not in integer), key=sizes.__getitem__)
        totals, allowed = np.cumsum([sizes[layer] for layer in in_float]), fp16_share * sum(sizes.values())
        return {layer for layer, total in zip(in_float, totals, strict=True) if total > allowed}

    def _photos(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Yield these photos, one at a time."""
        return (self._pixels[index] for index in indices)
