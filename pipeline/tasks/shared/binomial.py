"""Exact tests on counts. They need no NumPy, since a job that only pushes does not install it."""

import math
from collections.abc import Sequence

_MAX_WEIGHTED_EXACTLY = 300  # photos; the time grows with their square, and from here on a normal curve fits
_WEIGHT_STEPS = 100


def tail(successes: int, trials: int, probability: float) -> float:
    """Return the probability of at least so many successes."""

    def exactly(count: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        return math.exp(ways + count * math.log(probability) + (trials - count) * math.log1p(-probability))

    return math.fsum(map(exactly, range(successes, trials + 1)))


def sign_test(better: int, worse: int) -> float:
    """Return the two-sided p-value for so many photos gained and lost. For right and wrong, this is McNemar's test."""
    return min(1.0, 2 * tail(max(better, worse), better + worse, 0.5))


def weighted_sign_test(gained: Sequence[float], lost: Sequence[float]) -> float:
    """Return the two-sided p-value for the weights of the photos gained and lost, if each could as well be the other.

    With equal weights this is `sign_test`.
    """
    weights = sorted([*gained, *lost])
    if not weights or weights[0] == weights[-1]:
        return sign_test(len(gained), len(lost))
    if len(weights) > _MAX_WEIGHTED_EXACTLY:
        return math.erfc(abs(math.fsum(gained) - math.fsum(lost)) / math.sqrt(2 * math.sumprod(weights, weights)))

    def steps(weight: float) -> int:
        return max(1, round(_WEIGHT_STEPS * weight / weights[-1]))

    smaller = min(sum(map(steps, gained)), sum(map(steps, lost)))
    chances = [1.0] + [0.0] * smaller  # of each sum of steps, up to the observed one
    for step in map(steps, weights):
        chances = [(without + with_it) / 2 for without, with_it in zip(chances, [0.0] * step + chances, strict=False)]
    return min(1.0, 2 * math.fsum(chances))
