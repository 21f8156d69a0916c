"""Measure embeddings by whether each photo's nearest other photo has its class."""

import numpy as np

from pipeline.tasks.records import Estimate
from pipeline.tasks.shared import intervals

_SIMILARITIES_AT_ONCE = 10_000_000


def nearest(embeddings: np.ndarray) -> np.ndarray:
    """Return the index of each photo's nearest other photo by cosine."""
    # An untrained network's embeddings are so alike that fp32 would tie them.
    unit = embeddings.astype(np.float64)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(min=1e-300)
    found, rows = [], max(1, _SIMILARITIES_AT_ONCE // len(unit))
    for start in range(0, len(unit), rows):
        similarities = unit[start : start + rows] @ unit.T
        np.fill_diagonal(similarities[:, start:], -np.inf)
        found.append(similarities.argmax(1))
    return np.concatenate(found)


def recall_at_1(neighbours: np.ndarray, classes: np.ndarray, *, all_classes: bool) -> Estimate | None:
    """Return the share of photos whose neighbour has their class, or None if that could not succeed or not fail."""
    sizes = np.bincount(classes)
    asked = sizes[classes] > 1  # The only photo of its class can be found, but can find no other.
    if not asked.any() or np.count_nonzero(sizes) < 2:
        return None
    hits = (classes[neighbours] == classes)[asked]
    variance = 0.0
    if not all_classes:  # The classes were drawn too, and they differ in how hard they are.
        surplus = np.bincount(classes[asked], hits - hits.mean())
        variance = (surplus**2).sum() / len(hits) ** 2 / (1 - 1 / np.count_nonzero(sizes))
    # Two photos are often each other's nearest, and two classes each other's rival. Such pairs fail together.
    return intervals.as_share_of(hits.mean(), len(hits) / 2, 2 * variance)
