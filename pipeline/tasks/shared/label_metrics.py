"""Measure a multi-label model: mAP, micro and macro F1, and each label's own results."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import t as student
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from timm.task import MultiLabelClassificationEvaluator

from pipeline.tasks.base import THRESHOLD
from pipeline.tasks.records import NO_OUTPUT, Estimate, LabelScore, Measured
from pipeline.tasks.shared import intervals, roc

HALVINGS = 10
# A mean over labels with few positives drifts as photos are added. If the drift shrinks at least with the square root
# of their number, all that is still to come is at most this multiple of the step from half of the photos to all.
DRIFT_TO_COME = 1 / (2**0.5 - 1)


def measure(logits: np.ndarray, given: np.ndarray, truths: np.ndarray, names: Sequence[str]) -> Measured:
    """Return the metrics of photos that were drawn with equal chances. `given` marks the labels that were predicted."""
    positive, given = truths == 1, given & (truths != NO_OUTPUT)
    if not (usable := roc.can_fail(truths)).any():
        return Measured({}, {})
    micro = intervals.of_micro_f1((given & positive).sum(1), (given | positive).sum(1))
    logits, given, positive = logits[:, usable], given[:, usable], positive[:, usable]
    each = _per_label(logits, given, positive)
    halves, evidence = _on_halves(logits, truths[:, usable]), usable.sum() ** 2 / (1 / positive.sum(0)).sum()
    estimates = {
        "map": _estimate(each[:, 0].mean(), halves[:, :, 0], evidence),
        "f1_micro": micro,
        "f1_macro": _estimate(each[:, 3].mean(), halves[:, :, 1], evidence),
    }
    fields = ("average_precision", "precision", "recall", "f1")
    per_label = [
        LabelScore(name=names[n], positives=count, **dict(zip(fields, (100 * results).round(3), strict=True)))
        for n, count, results in zip(usable.nonzero()[0], positive.sum(0), each, strict=True)
    ]
    return Measured(estimates, {"threshold": THRESHOLD, "per_label": per_label})


def _per_label(logits: np.ndarray, given: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return a row for each label, with its average precision, precision, recall and F1."""
    precisions = [average_precision_score(*columns) for columns in zip(positive.T, logits.T, strict=True)]
    # scikit-learn takes a lone column for two classes, of which the second is the label.
    wanted = [1] if positive.shape[1] == 1 else None
    *at_threshold, _ = precision_recall_fscore_support(positive, given, labels=wanted, average=None, zero_division=0)
    return np.column_stack([precisions, *at_threshold])


def _on_halves(logits: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """Return mAP and macro F1 for both halves of several seeded splits. timm's evaluator does all labels at once."""
    random, found = np.random.default_rng(0), []
    for _ in range(HALVINGS):
        for half in np.array_split(random.permutation(len(logits)), 2):
            usable, evaluator = roc.can_fail(truths[half]), MultiLabelClassificationEvaluator(threshold=THRESHOLD)
            if not usable.any():
                found.append([np.nan, np.nan])
                continue
            evaluator.update(*(torch.from_numpy(table[half][:, usable]) for table in (logits, truths)))
            scores = evaluator.compute()
            found.append([scores["map"] / 100, scores["macro_f1"] / 100])
    return np.reshape(found, (HALVINGS, 2, 2))


def _estimate(value: float, halves: np.ndarray, positives: float) -> Estimate:
    """Return a mean over labels, with an interval from its scatter and its drift between the halves of the photos."""
    halves = halves[np.isfinite(halves).all(1)]
    if len(halves) < 2:
        return Estimate(round(100 * float(value), 3), 0.0, 100.0)
    # So few halvings only estimate the variance, which Student's distribution allows for.
    variance = (np.diff(halves) ** 2).mean() / 4 * (student.ppf(0.975, len(halves)) / 1.96) ** 2
    found, drift = (
        intervals.as_share_of(value, positives, variance),
        float(100 * DRIFT_TO_COME * (value - halves.mean())),
    )
    return Estimate(
        found.value, round(max(0, found.low + min(0, drift)), 2), round(min(100, found.high + max(0, drift)), 2)
    )
