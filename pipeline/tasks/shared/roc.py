"""Measure how well a sigmoid's outputs rank the photos that have its label above those that lack it."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from pipeline.tasks.records import Estimate
from pipeline.tasks.shared import intervals


def area(logits: np.ndarray, positive: np.ndarray) -> Estimate | None:
    """Return the area under the ROC curve, or None if the photos are all of one class.

    It does not depend on the classes' sizes, so it needs no weights.
    """
    groups = logits[positive], logits[~positive]
    if not all(map(len, groups)):
        return None
    value, ranks = roc_auc_score(positive, logits), rankdata(logits)
    # DeLong's variance comes from the share of the other class that lies below each photo.
    below = (
        (ranks[positive] - rankdata(groups[0])) / len(groups[1]),
        (ranks[~positive] - rankdata(groups[1])) / len(groups[0]),
    )
    variance = sum(shares.var() / max(1, len(shares) - 1) for shares in below)
    # That variance vanishes where a few photos happen to separate, so the smaller class bounds the evidence.
    return intervals.as_share_of(value, 2 * len(groups[0]) * len(groups[1]) / len(logits), variance)


def can_fail(truths: np.ndarray) -> np.ndarray:
    """Return for each label whether some photos have it and some lack it."""
    return np.asarray((truths == 1).any(0) & (truths == 0).any(0))


def mean_area(logits: np.ndarray, truths: np.ndarray) -> Estimate | None:
    """Return the mean of the labels' areas, with an interval that is meant only for a test against chance."""
    if not (usable := can_fail(truths)).any():
        return None
    positive = truths[:, usable] == 1
    value = np.mean([_areas(logits[:, [n]], truths[:, [n]] == 1)[0, 0] for n in usable.nonzero()[0]])
    return intervals.as_share_of(value, min(len(logits), positive.sum(), (~positive).sum()))


def best_order(logits: np.ndarray, truths: np.ndarray) -> list[int] | None:
    """Return the label that each output ranks best, if that order is clearly better than the given one."""
    if not can_fail(truths).all():
        return None
    _, order = linear_sum_assignment(_areas(logits, truths == 1), maximize=True)
    given, found = mean_area(logits, truths), mean_area(logits, truths[:, order])
    return order.tolist() if given and found and found.low > max(75, given.high) else None


def _areas(logits: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return the area of every output, by row, for every label, by column. Ranks give them all in one product."""
    count = positive.sum(0)
    return np.asarray(
        (rankdata(logits, axis=0).T @ positive - count * (count + 1) / 2) / (count * (len(logits) - count))
    )
