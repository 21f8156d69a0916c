"""Estimates how many answers a smaller file changes, from its outputs and the original's, without labels.

An answer changes when the error exceeds its margin, which is its lead over a rival answer. Counting such photos among a
few dozen would mostly give zero or one by chance. So the estimate multiplies two things to which many photos
contribute: how densely the margins lie near zero, and how far the error moves a margin on average.
"""

import math
from typing import Literal

import numpy as np
from scipy import optimize, stats

type Kind = Literal["softmax", "sigmoid", "cosine"]

_CLOSE_SHARE = 0.25  # of the photos, whose margins give the density
_RIVALS = 4
# Of the answers that change, these shares are taken to turn from right to wrong, and from wrong to right.
_LOST_SHARE, _GAINED_SHARE = 0.45, 0.2
_RISK = 0.07  # that a file at the limit loses more than the budget on the scored photos


def allowed_changes(kind: Kind, max_drop: float, scored_photos: int) -> float:
    """Return the percentage of answers that may change, so that the score is unlikely to drop by more than `max_drop`.

    On a hundred photos, chance decides and the limit is about the budget. On thousands, gains offset losses reliably.
    """
    may_lose = math.floor(round(max_drop * scored_photos / 100, 6))

    def excess_risk(changes: float) -> float:
        return float(stats.skellam.sf(may_lose, _LOST_SHARE * changes, _GAINED_SHARE * changes)) - _RISK

    changes = optimize.brentq(excess_risk, 1e-6, scored_photos) if excess_risk(scored_photos) > 0 else scored_photos
    allowed = float(100 * changes / scored_photos)
    # The estimate for embeddings leaves out swaps between near neighbours, so it is already one of the loss.
    return min(allowed, max_drop) if kind == "cosine" else allowed


def expected_loss(kind: Kind, original: np.ndarray, smaller: np.ndarray) -> float:
    """Return the points that a score is expected to drop by, where there are no labels to measure that."""
    return changed_answers(kind, original, smaller) * (1 if kind == "cosine" else _LOST_SHARE - _GAINED_SHARE)


def changed_answers(kind: Kind, original: np.ndarray, smaller: np.ndarray) -> float:
    """Return the percentage of answers that are expected to change on other photos.

    Both arrays have a row of outputs for each photo. `original` may go on with more photos, which steady the estimate.
    """
    if not np.isfinite(smaller).all():
        return 100.0
    measure = {"softmax": _best_class, "sigmoid": _each_label, "cosine": _nearest_photo}[kind]
    margins, shifts, answers = measure(original.astype(np.float64), smaller.astype(np.float64))
    close = max(1, round(_CLOSE_SHARE * len(original)))
    width = np.sort(margins, axis=None)[close - 1]
    shift = np.abs(shifts).mean() / 2  # Half of the errors widen the margin.
    if not shift:
        return 0.0
    return float(min(100.0, 100 * close / answers * shift / max(width, np.finfo(np.float32).smallest_normal)))


def _best_class(original: np.ndarray, smaller: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the best class's margins, the errors of its lead over the next few, and the number of answers."""
    order = np.argsort(-original, axis=1, kind="stable")[:, : 1 + _RIVALS]
    best = np.take_along_axis(original, order, axis=1)
    errors = np.take_along_axis(smaller - original[: len(smaller)], order[: len(smaller)], axis=1)
    return best[:, 0] - best[:, 1], errors[:, :1] - errors[:, 1:], len(original)


def _each_label(original: np.ndarray, smaller: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each logit's distance from zero, the errors of the nearest, and the number of answers.

    The answers are the labels that are present, and at least one for each photo, since most labels are plainly absent.
    """
    nearest = np.argsort(np.abs(original[: len(smaller)]), axis=1, kind="stable")[:, :_RIVALS]
    errors = np.take_along_axis(smaller - original[: len(smaller)], nearest, axis=1)
    return np.abs(original), errors, max(len(original), int((original > 0).sum()))


def _nearest_photo(original: np.ndarray, smaller: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the nearest photo's lead in similarity over a typical one, that lead's errors, and the number of answers.

    The rival is not the second nearest photo, since that is often as right an answer as the nearest.
    """
    original, smaller = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30) for rows in (original, smaller))
    similarities = np.einsum("ad,bd->ab", original, original)
    # Where both photos' embeddings have an error, the two add up as independent ones do.
    errors = np.sqrt(2) * np.einsum("ad,bd->ab", smaller - original[: len(smaller)], original)
    np.fill_diagonal(similarities, -np.inf)
    order, middle = np.argsort(-similarities, axis=1, kind="stable"), len(original) // 2
    ranked = np.take_along_axis(similarities, order, axis=1)
    errors = np.take_along_axis(errors, order[: len(smaller)], axis=1)
    return ranked[:, 0] - ranked[:, middle], errors[:, :1] - errors[:, middle : middle + _RIVALS], len(original)
