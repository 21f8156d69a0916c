"""Estimate how far two models differ in a metric on the same photos, with a 95% interval.

Each photo's share in the difference gives its variance, in which all that the models have in common cancels. Few
photos can agree by luck, so each variance also counts some imagined photos on which the models differ. None of this
uses NumPy, since a job that only pushes does not install it.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from statistics import NormalDist, fmean

from pipeline.tasks.base import Metric
from pipeline.tasks.records import Answer, Difference

_Z = NormalDist().inv_cdf(0.975)
_IMAGINED_IN_A_RANKING = 0.5  # photos that one model ranks first and the other last, for each class


def present_classes(answers: Sequence[Answer]) -> frozenset[int]:
    """Return the classes that at least one photo has."""
    return frozenset(number for answer in answers for number in answer.truth)


def of_accuracy(
    metric: Metric, first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float], dependence: float = 1
) -> Difference:
    """Return the difference in the weighted share of right answers. `dependence` multiplies its variance.

    With equal weights the interval is Bonett and Price's, which imagines one photo gained and one lost.
    """
    right = [[answer.truth == answer.given for answer in answers] for answers in (first, second)]
    gains = [b - a for a, b in zip(*right, strict=True)]
    imagined = math.sumprod(weights, weights) / math.fsum(weights)  # the weight of a photo drawn from the whole split
    gains, all_weights = [*gains, 1, -1], [*weights, imagined, imagined]
    centre, total = fmean(gains, all_weights), math.fsum(all_weights)
    variance = math.fsum((w * (gain - centre) / total) ** 2 for gain, w in zip(gains, all_weights, strict=True))
    found = _difference(metric, fmean(right[0], weights), fmean(right[1], weights), dependence * variance, centre)
    return found._replace(counts_photos=True, dependent=dependence > 1)


def of_recall(metric: Metric, first: Sequence[Answer], second: Sequence[Answer]) -> Difference | None:
    """Return the difference in recall at 1. The only photo of its class can find no other, and so is not asked."""
    sizes = Counter(answer.truth for answer in first)
    if not (asked := [n for n, answer in enumerate(first) if sizes[answer.truth] > 1]):
        return None
    # Two photos are often each other's nearest, and then fail together.
    return of_accuracy(metric, [first[n] for n in asked], [second[n] for n in asked], [1] * len(asked), dependence=2)


def of_auroc(metric: Metric, first: Sequence[Answer], second: Sequence[Answer]) -> Difference | None:
    """Return the difference in AUROC with DeLong's variance, or None if the photos are all of one class."""
    if present_classes(first) != {0, 1}:
        return None
    positive = [1 in answer.truth for answer in first]
    sign = 1 if first[0].truth == second[0].truth else -1  # The second model's output may stand for the other class.
    positives_a, negatives_a = _placements([answer.scores[0] for answer in first], positive)
    positives_b, negatives_b = _placements([sign * answer.scores[0] for answer in second], positive)
    variance = 0.0
    for of_first, of_second in ((positives_a, positives_b), (negatives_a, negatives_b)):
        gains = [b - a for a, b in zip(of_first, of_second, strict=True)]
        mean = fmean(gains)
        variance += (math.fsum((gain - mean) ** 2 for gain in gains) + _IMAGINED_IN_A_RANKING) / len(gains) ** 2
    return _difference(metric, fmean(positives_a), fmean(positives_b), variance)


def _placements(logits: Sequence[float], truths: Sequence[bool]) -> tuple[list[float], list[float]]:
    """Return for each positive photo, and then each negative one, the share of the other class that is below it."""

    def shares_below(scores: list[float], others: list[float]) -> list[float]:
        others = sorted(others)
        return [(bisect_left(others, score) + bisect_right(others, score)) / (2 * len(others)) for score in scores]

    positive, negative = ([x for x, truth in zip(logits, truths, strict=True) if truth == side] for side in (1, 0))
    return shares_below(positive, negative), shares_below(negative, positive)


def of_map(metric: Metric, first: Sequence[Answer], second: Sequence[Answer]) -> Difference | None:
    """Return the difference in mAP, or None if a model's scores are not at hand or no label could fail."""
    means, shares, imagined = [], [0.0] * len(first), 0.0
    for sign, answers in ((-1, first), (1, second)):
        positives = Counter(number for answer in answers for number in answer.truth)
        labels = [n for n in range(len(answers[0].scores)) if 0 < positives[n] < len(answers)]
        if not labels:
            return None
        precisions = []
        for label in labels:
            scores, truths = [one.scores[label] for one in answers], [label in one.truth for one in answers]
            precision, influences = _average_precision(scores, truths)
            precisions.append(precision)
            shares = [share + sign * more / len(labels) for share, more in zip(shares, influences, strict=True)]
        means.append(fmean(precisions))
        imagined = max(imagined, math.fsum(_IMAGINED_IN_A_RANKING / (positives[n] * len(labels)) ** 2 for n in labels))
    return _difference(metric, means[0], means[1], math.sumprod(shares, shares) + imagined)


def _average_precision(scores: Sequence[float], truths: Sequence[bool]) -> tuple[float, list[float]]:
    """Return a label's average precision, and its derivative by each photo's weight."""
    ranked, cuts = sorted(scores), sorted(score for score, truth in zip(scores, truths, strict=True) if truth)
    # Each positive photo's score is a cut, at which the photos from it upwards are taken.
    taken = [len(ranked) - bisect_left(ranked, cut) for cut in cuts]
    precisions = [(len(cuts) - bisect_left(cuts, cut)) / count for cut, count in zip(cuts, taken, strict=True)]
    mean = fmean(precisions)
    # A photo changes the precision at every cut that takes it, so these sums run from the lowest cut upwards.
    raised = [0.0, *accumulate((1 - p) / count for p, count in zip(precisions, taken, strict=True))]
    lowered = [0.0, *accumulate(p / count for p, count in zip(precisions, taken, strict=True))]
    reaches = (bisect_right(cuts, score) for score in scores)
    return mean, [
        (precisions[reach - 1] - mean + raised[reach] if truth else -lowered[reach]) / len(cuts)
        for reach, truth in zip(reaches, truths, strict=True)
    ]


def of_micro_f1(metric: Metric, first: Sequence[Answer], second: Sequence[Answer]) -> Difference | None:
    """Return the difference in micro F1, or None if no photo has a label."""
    values, shares, imagined = [], [0.0] * len(first), 0.0
    for sign, answers in ((-1, first), (1, second)):
        if not (known := present_classes(answers)):
            return None
        hits = [2 * len(answer.truth & answer.given) for answer in answers]
        marks = [len(answer.truth) + len(answer.given & known) for answer in answers]
        values.append(f1 := sum(hits) / (total := sum(marks)))
        shares = [s + sign * (hit - f1 * mark) / total for s, hit, mark in zip(shares, hits, marks, strict=True)]
        imagined += (2 / total) ** 2
    return _difference(metric, values[0], values[1], math.sumprod(shares, shares) + imagined)


def _difference(
    metric: Metric, first: float, second: float, variance: float, centre: float | None = None
) -> Difference:
    """Return two figures from 0 to 1 in percent. The interval lies around their difference, or around `centre`."""
    centre, spread = second - first if centre is None else centre, _Z * math.sqrt(variance)
    low, high = max(-1, min(centre - spread, second - first)), min(1, max(centre + spread, second - first))
    interval = round(100 * low, 2), round(100 * high, 2)
    return Difference(metric.name, metric.title, round(100 * first, 3), round(100 * second, 3), interval, False)
