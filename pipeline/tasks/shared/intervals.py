"""Estimate a figure of the whole split from weighted photos, with a 95% interval."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pipeline.tasks.records import Estimate
from pipeline.tasks.shared import wilson


def as_share_of(value: float, count: float, variance: float = 0.0, confidence: float = 0.95) -> Estimate:
    """Return a figure from 0 to 1 with Wilson's interval for `count` photos, or for fewer if its `variance` says so."""
    value = float(value)
    if variance > 1e-20 and 0 < value < 1:
        count = min(count, value * (1 - value) / variance)
    return Estimate(round(100 * value, 3), *wilson.interval(value * float(count), float(count), confidence))


def of_share(successes: ArrayLike, weights: ArrayLike, trials: ArrayLike = 1, confidence: float = 0.95) -> Estimate:
    """Return the weighted share of successes. Each entry is one independent draw, which may hold several `trials`.

    With equal weights and one trial each, the interval is exactly Wilson's.
    """
    hits, weight, tried = np.broadcast_arrays(*(np.asarray(one, float) for one in (successes, weights, trials)))
    total = (weight * tried).sum()
    share = (weight * hits).sum() / total
    # Kish's effective size is too large if the heavy photos are the hard ones, which the linearised variance shows.
    variance = ((weight * (hits - share * tried)) ** 2).sum() / total**2
    return as_share_of(share, total**2 / (weight**2 * tried).sum(), variance, confidence)


def of_micro_f1(true_positives: ArrayLike, true_or_predicted: ArrayLike) -> Estimate:
    """Return F1 from each photo's counts. It rises with the share of true positives, and so takes its interval."""
    value, low, high = (200 * percent / (100 + percent) for percent in of_share(true_positives, 1, true_or_predicted))
    return Estimate(round(value, 3), round(low, 2), round(high, 2))


def of_f1(given: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return F1 for two classes that were drawn apart. The intervals of its two rates are combined (Zou's MOVER)."""
    from scipy.stats import binomtest

    odds = weights[~positive].sum() / weights[positive].sum()

    def rate(photos: np.ndarray) -> list[float]:
        if not photos.any():
            return [0, 0, 0]
        # A rare mistake can weigh much here, and for so few Wilson's interval is too short, so this one is exact.
        test = binomtest(int(given[photos].sum()), int(photos.sum()))
        return [test.statistic, *test.proportion_ci()]

    def f1(found: float, false: float) -> float:
        return float(200 * found / (1 + found + odds * false))

    (found, fewest_found, most_found), (false, fewest_false, most_false) = rate(positive), rate(~positive)
    value = f1(found, false)
    down = math.hypot(value - f1(fewest_found, false), value - f1(found, most_false))
    up = math.hypot(f1(most_found, false) - value, f1(found, fewest_false) - value)
    return Estimate(round(value, 3), round(max(0, value - down), 2), round(min(100, value + up), 2))
