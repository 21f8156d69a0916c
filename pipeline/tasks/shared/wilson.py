"""Compute Wilson's interval, on which all others build. This needs no NumPy, so a cached run stays quick."""

import math
from statistics import NormalDist


def interval(correct: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """Return Wilson's score interval in percent. Unlike the normal approximation, it has a width at 20 out of 20."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (correct + z**2 / 2) / (total + z**2)
    spread = z * math.sqrt(max(0.0, correct * (total - correct) / total) + z**2 / 4) / (total + z**2)
    return round(100 * max(0.0, centre - spread), 2), round(100 * (centre + spread), 2)
