"""Compute a score's metrics again from its `predictions.csv`, without the model or the photos.

The file omits some of what the score was computed from, so each metric comes out as a range.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from pipeline.tasks.records import Estimate
from pipeline.tasks.shared import intervals

type Table = Mapping[str, Sequence[str]]  # each column by its title
type Range = tuple[float, float]  # in percent


def metric(name: str, table: Table) -> Range | None:
    """Return the range of a metric, or None if the table does not decide it.

    A table that lacks one of the metric's columns raises `KeyError`, and one with a wrong cell `ValueError`.
    """
    return _METRICS[name](table) if name in _METRICS else None


def hits_in_top(k: int, table: Table) -> list[bool]:
    """Return for each photo whether its class is among the `k` best answers."""
    answers = zip(*(table[f"top{place + 1}"] for place in range(k)), strict=True)
    return [bool(label) and label in best for label, best in zip(table["label"], answers, strict=True)]


def _exactly(estimate: Estimate | None) -> Range:
    if not estimate:
        raise ValueError("its photos are too alike for the metric")
    return estimate.value, estimate.value


def _weights(table: Table) -> np.ndarray:
    weights = np.array(table["weight"], float) if "weight" in table else np.ones(len(table["class"]))
    if not ((weights > 0) & (weights < 1e12)).all():
        raise ValueError("a photo's weight is out of range")
    return weights


def _top(k: int, table: Table) -> Range:
    return _exactly(intervals.of_share(hits_in_top(k, table), _weights(table)))


def _is_yes(table: Table, column: str) -> np.ndarray:
    return np.array([cell == "1" for cell in table[column]])


def _accuracy(table: Table) -> Range:
    return _exactly(intervals.of_share(_is_yes(table, "predicted") == _is_yes(table, "label"), _weights(table)))


def _f1(table: Table) -> Range:
    positive = _is_yes(table, "label")
    return _exactly(intervals.of_f1(_is_yes(table, "predicted"), positive, _weights(table)) if positive.any() else None)


def _auroc(table: Table) -> Range:
    from pipeline.tasks.shared import roc

    return _exactly(roc.area(np.array(table["logit"], float), _is_yes(table, "label")))


def _recall_at_1(table: Table) -> Range:
    sizes = Counter(table["class"])
    hits = [own == other for own, other in zip(table["class"], table["nearest_class"], strict=True) if sizes[own] > 1]
    return _exactly(intervals.of_share(hits, 1) if hits else None)


def _label_counts(table: Table) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """Return for each label of a multi-label model how many photos have it, are given it, and both."""
    positive, given, both = Counter[str](), Counter[str](), Counter[str]()
    for labels, predicted in zip(table["label"], table["predicted"], strict=True):
        has, gets = set(labels.split()), set(predicted.split())
        positive.update(has)
        given.update(gets)
        both.update(has & gets)
    return positive, given, both


def _labels_that_can_fail(table: Table, positive: Counter[str]) -> list[str]:
    if not (labels := [label for label, count in positive.items() if count < len(table["label"])]):
        raise ValueError("no label tells its photos apart")
    return labels


def _f1_micro(table: Table) -> Range:
    positive, given, both = _label_counts(table)
    _labels_that_can_fail(table, positive)
    # An answer that no photo has is a mistake if the dataset knows that label, which the table does not say.
    surely_judged = sum(given[label] for label in positive)
    low, high = (200 * both.total() / (positive.total() + judged) for judged in (given.total(), surely_judged))
    return low, high


def _f1_macro(table: Table) -> Range:
    positive, given, both = _label_counts(table)
    each = [200 * both[label] / (positive[label] + given[label]) for label in _labels_that_can_fail(table, positive)]
    return fmean(each), fmean(each)


def _mean_average_precision(table: Table) -> Range | None:
    if "logit0" not in table:  # A model with very many labels has no such columns.
        return None
    from sklearn.metrics import average_precision_score

    labels = [set(cell.split()) for cell in table["label"]]
    each = [
        100 * average_precision_score([label in has for has in labels], np.array(table[f"logit{label}"], float))
        for label in _labels_that_can_fail(table, _label_counts(table)[0])
    ]
    return fmean(each), fmean(each)


_METRICS: dict[str, Callable[[Table], Range | None]] = {
    "top1": partial(_top, 1),
    "top5": partial(_top, 5),
    "auroc": _auroc,
    "accuracy": _accuracy,
    "f1": _f1,
    "map": _mean_average_precision,
    "f1_micro": _f1_micro,
    "f1_macro": _f1_macro,
    "recall_at_1": _recall_at_1,
}
