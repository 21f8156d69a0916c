"""Work out what a threshold on a model's confidence gains and costs, which a table of its scores does not show."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pipeline.tasks.base import Task
from pipeline.tasks.records import NO_OUTPUT, Outcomes

MIN_KEPT = 10  # The share that is right among fewer answers is mostly noise, and is left out.


class Curves(NamedTuple):
    """Two shares in percent at each threshold, each with its title."""

    axis: str
    thresholds: np.ndarray
    lines: dict[str, np.ndarray]


def curves(task: Task, outcomes: Outcomes) -> Curves:
    """Return how right the answers are that reach each threshold, and how many are left."""
    answers, weights, probabilities = outcomes.answers, outcomes.weights.astype(float), np.linspace(0, 1, 101)
    if task.activation == "sigmoid":
        truths = outcomes.truths.reshape(len(answers), -1)
        known = truths != NO_OUTPUT
        sure, right = expit(answers["outputs"])[known], truths[known] == 1
        weights = np.broadcast_to(weights[:, None], truths.shape)[known]
        lines = {
            "Precision: labels given that are right": _right_among_kept(sure, right, weights, probabilities),
            "Recall: true labels that are given": _kept(sure, weights * right, probabilities),
        }
        return Curves("Probability from which a label is given", probabilities, lines)
    right = task.mistakes(outcomes) == 0
    if task.activation == "softmax":
        axis, sure, thresholds = "Probability from which an answer is kept", answers["probability"], probabilities
    else:
        from sklearn.metrics.pairwise import paired_cosine_distances

        embeddings = answers["outputs"].astype(float)
        asked = np.bincount(outcomes.classes)[outcomes.classes] > 1  # as the score leaves out a class's only photo
        sure = (1 - paired_cosine_distances(embeddings, embeddings[task.decisions(outcomes)]))[asked]
        axis, thresholds = "Cosine from which the nearest photo is kept", np.linspace(sure.min(), sure.max(), 101)
        right, weights = right[asked], np.ones(len(sure))
    lines = {
        "Kept answers that are right": _right_among_kept(sure, right, weights, thresholds),
        "Photos whose answer is kept": _kept(sure, weights, thresholds),
    }
    return Curves(axis, thresholds, lines)


def _kept(sure: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    total = weights.sum()
    return 100 * _sum_from(sure, weights, thresholds) / total if total else np.full(len(thresholds), np.nan)


def _right_among_kept(sure: np.ndarray, right: np.ndarray, weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    enough = _sum_from(sure, np.ones(len(sure)), thresholds) >= min(MIN_KEPT, len(sure))
    kept = np.where(enough, _sum_from(sure, weights, thresholds), np.nan)
    return 100 * _sum_from(sure, weights * right, thresholds) / kept


def _sum_from(sure: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return, for each threshold, the sum of the values whose confidence reaches it."""
    reached = np.searchsorted(thresholds, sure, side="right")
    return np.bincount(reached, values, len(thresholds) + 1)[:0:-1].cumsum()[::-1]
