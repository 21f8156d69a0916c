"""Exact tests on counts. They need no NumPy, since a job that only pushes does not install it."""

import math


def tail(successes: int, trials: int, probability: float) -> float:
    """Return the probability of at least so many successes."""

    def exactly(count: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        return math.exp(ways + count * math.log(probability) + (trials - count) * math.log1p(-probability))

    return math.fsum(map(exactly, range(successes, trials + 1)))


def sign_test(better: int, worse: int) -> float:
    """Return the two-sided p-value for so many photos gained and lost. For right and wrong, this is McNemar's test."""
    return min(1.0, 2 * tail(max(better, worse), better + worse, 0.5))
