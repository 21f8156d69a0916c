"""Measures a graph's activations on photos. Only running totals are kept, so memory does not grow with the photos."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.targets.shared.quantising import running
from pipeline.targets.shared.quantising.layers import Layer

STEPS = 255  # between the lowest and the highest 8-bit value

# Clipping a large value harms the answer more than its squared error says, since the large values are the features.
_CLIPPING_WEIGHT = 4.0
# A histogram's bin is the upper half of a float's bits, so that it needs no range beforehand.
_BINS = 1 << 16
_SURPRISE = 2.0  # A channel's peak is a surprise if it is this many times that of every other photo.

type Range = tuple[float, float]


@dataclass
class Channels:
    """Statistics of a layer's input, with a number for each channel."""

    mean: np.ndarray
    mean_square: np.ndarray
    peak: np.ndarray  # the largest absolute value that is to be expected
    is_signed: bool
    size: int  # the number of values for one photo, in all channels

    @classmethod
    def of(cls, values: np.ndarray, channel_axis: int) -> Channels:
        """Return the statistics of one photo's values."""
        rows = np.moveaxis(values, channel_axis, -1).reshape(-1, values.shape[channel_axis])
        lowest, mean_square = rows.min(0), np.einsum("rc,rc->c", rows, rows) / len(rows)
        return cls(rows.mean(0), mean_square, np.maximum(rows.max(0), -lowest), bool(lowest.min() < 0), rows.size)

    def divided_by(self, scale: np.ndarray) -> Channels:
        """Return the statistics of the input after each channel is divided by its scale."""
        return Channels(self.mean / scale, self.mean_square / scale**2, self.peak / scale, self.is_signed, self.size)


def channels(
    model: Any, layers: list[Layer], photos: Iterable[np.ndarray], scratch: Path
) -> tuple[dict[Layer, Channels], dict[Layer, int]]:
    """Return the statistics of each layer's input, and the number of values in its output for one photo."""
    found: dict[Layer, Channels] = {}
    sizes: dict[Layer, int] = {}
    second_peaks: dict[Layer, np.ndarray] = {}
    names = [layer.input for layer in layers] + [layer.output for layer in layers if layer.is_convolution]

    def of_one_photo(values: dict[str, np.ndarray]) -> dict[Layer, Channels]:
        for layer in layers:
            if layer not in sizes:
                given, outputs = values[layer.input], len(layer.weights(model.graph))
                rows = given.size // given.shape[layer.channel_axis]
                sizes[layer] = values[layer.output].size if layer.is_convolution else rows * outputs
        return {layer: Channels.of(values[layer.input], layer.channel_axis) for layer in layers}

    for count, of_photo in enumerate(running.activations(model, names, photos, scratch, of_one_photo), start=1):
        for layer, one in of_photo.items():
            if layer not in found:
                mean, mean_square, peak, second_peaks[layer] = np.zeros((4, len(one.mean)))
                found[layer] = Channels(mean, mean_square, peak, False, one.size)
            total = found[layer]
            total.mean += (one.mean - total.mean) / count
            total.mean_square += (one.mean_square - total.mean_square) / count
            second_peaks[layer] = np.maximum(second_peaks[layer], np.minimum(total.peak, one.peak))
            total.peak = np.maximum(total.peak, one.peak)
            total.is_signed |= one.is_signed
    for layer, total in found.items():
        # Late channels each fire for a few subjects. If one photo surprised one channel, any other may reach as far.
        surprises = total.peak[total.peak > _SURPRISE * second_peaks[layer]]
        total.peak = np.maximum(total.peak, surprises.max(initial=0))
    return found, sizes


def ranges(model: Any, names: list[str], photos: Iterable[np.ndarray], scratch: Path) -> dict[str, Range]:
    """Return the range in which 8 bits hold each named value with the least error."""
    if not names:
        return {}
    counts = {name: np.zeros(_BINS, np.int64) for name in names}
    for of_photo in running.activations(model, names, photos, scratch, _histograms):
        for name, histogram in of_photo.items():
            counts[name] += histogram
    return {name: _best_range(histogram) for name, histogram in counts.items()}


def _histograms(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a histogram of each array."""
    return {name: np.bincount(array.ravel().view(np.uint32) >> 16, minlength=_BINS) for name, array in values.items()}


def _best_range(histogram: np.ndarray) -> Range:
    """Return the range, which includes zero, with the least sum of the errors from rounding and from clipping."""
    bins = np.flatnonzero(histogram[1:]) + 1  # The first bin holds the zeros, which are exact.
    values = (bins.astype(np.uint32) << 16 | 0xFFFF).view(np.float32).astype(np.float64)
    counts, shares = histogram[bins], np.geomspace(1, 1 / 16, 64)
    lows, highs = shares * values.min(initial=0), shares * values.max(initial=0)
    below = (np.maximum(lows[:, None] - values, 0) ** 2 * counts).sum(1)
    above = (np.maximum(values - highs[:, None], 0) ** 2 * counts).sum(1)
    rounding = counts.sum() * ((highs - lows[:, None]) / STEPS) ** 2 / 12
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
