"""Simulations in which the truth is known: each interval must hold it 95 times in 100, and not be needlessly wide."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import average_precision_score, f1_score

from pipeline.evaluation.photos import subset
from pipeline.evaluation.photos.records import Photo
from pipeline.tasks.records import Outcomes
from pipeline.tasks.shared import accuracy, intervals, label_metrics, retrieval, roc, wilson


def assert_covers(estimates, truth, widest=2.0):
    """`widest` bounds the mean width, as a multiple of the central 95% of the errors."""
    values, lows, highs = np.array(estimates).T
    covered = int(((lows <= truth) & (truth <= highs)).sum())
    print(f"covered {covered / len(values):.3f}, width {np.mean(highs - lows):.1f}, bias {values.mean() - truth:.1f}")
    assert binomtest(covered, len(values), 0.95, alternative="less").pvalue > 0.01
    assert np.mean(highs - lows) <= widest * 2 * np.quantile(abs(values - truth), 0.95)


@given(st.integers(1, 50_000), st.floats(0, 1))
def test_the_interval_is_scipys_wilson(total, share):
    correct = round(total * share)
    low, high = binomtest(correct, total).proportion_ci(method="wilson")
    assert wilson.interval(correct, total) == pytest.approx((100 * low, 100 * high), abs=0.0051)
    weighted = intervals.of_share(np.arange(total) < correct, 2.5)
    assert weighted[1:] == pytest.approx((100 * low, 100 * high), abs=0.0051)


@pytest.mark.parametrize(
    ("sizes", "accuracies", "limit"),
    [
        ([1500, 200, 200], [0.5, 0.98, 0.98], 200),
        ([400, *[16] * 100], [0.5, *[0.93] * 100], 150),  # The photos that weigh most are the hardest.
        ([max(2, 600 // n) for n in range(1, 201)], np.linspace(0.95, 0.3, 200), 100),  # Most classes get no photo.
    ],
    ids=["skewed", "one hard class", "long tail"],
)
def test_top1_and_the_balanced_score_cover_the_whole_splits(sizes, accuracies, limit):
    photos = [Photo(f"{c}/{n}", n, 0, f"{c}/{n}", c) for c, size in enumerate(sizes) for n in range(size)]
    right = np.array([round(size * share) for size, share in zip(sizes, accuracies, strict=True)])
    whole, balanced = [], []
    for seed in range(200):
        chosen, weights = subset.draw(photos, dict(enumerate(sizes)), subset.Design(limit, seed))
        classes = np.array([photo.label for photo in chosen])
        hits, weight = [photo.start < right[photo.label] for photo in chosen], [weights[c] for c in classes]
        known = np.array(sizes)[classes], np.array(weight), None, len(set(classes)) == len(sizes)
        whole.append(intervals.of_share(hits, weight))
        balanced.append(intervals.of_share(hits, accuracy._balancing_weights(Outcomes(None, None, classes, *known))))
    assert_covers(whole, 100 * right.sum() / sum(sizes))
    assert_covers(balanced, 100 * np.mean(right / sizes))


@pytest.mark.parametrize(("positives", "negatives", "gap", "spread"), [(50, 50, 1, 1), (15, 200, 3, 2), (30, 30, 3, 1)])
def test_auroc_and_f1_cover(positives, negatives, gap, spread):
    random, areas, f1s = np.random.default_rng(0), [], []
    truths = np.arange(positives + negatives) < positives
    weights = np.where(truths, 1, 4)
    for _ in range(300):
        logits = random.normal(np.where(truths, gap / 2, -gap / 2), np.where(truths, spread, 1))
        areas.append(roc.area(logits, truths))
        f1s.append(intervals.of_f1(logits >= 0, truths, weights))
    found, false = positives * norm.cdf(gap / 2 / spread), 4 * negatives * norm.cdf(-gap / 2)
    assert_covers(areas, 100 * norm.cdf(gap / np.hypot(1, spread)), widest=3)
    assert_covers(f1s, 200 * found / (found + false + positives))


@pytest.mark.parametrize(("labels", "share", "photos"), [(4, 0.3, 200), (12, 0.03, 150)], ids=["common", "rare"])
def test_the_multi_label_metrics_cover(labels, share, photos):
    random = np.random.default_rng(0)
    truths = (random.random((40_000, labels)) < share).astype(np.int8)
    ease = random.uniform(0.3, 2.5, (len(truths), 1))  # A hard photo is hard for all of its labels.
    logits = random.normal((2 * truths - 1) * ease - 0.5).astype(np.float32)
    rows = random.integers(0, len(truths), (60, photos))
    found = [label_metrics.measure(logits[n], logits[n] >= 0, truths[n], "x" * labels).estimates for n in rows]
    assert_covers([one["map"] for one in found], 100 * average_precision_score(truths, logits))
    for mean in ("micro", "macro"):
        assert_covers([one[f"f1_{mean}"] for one in found], 100 * f1_score(truths, logits >= 0, average=mean))


@pytest.mark.parametrize(("classes", "each", "all_classes"), [(3, 40, True), (30, 5, True), (30, 5, False)])
def test_recall_covers_that_of_other_subsets_of_its_size(classes, each, all_classes):
    random, labels, found = np.random.default_rng(0), np.repeat(np.arange(classes), each), []
    for draw in range(400):
        if not (draw and all_classes):
            centres, scatter = random.normal(0, 1, (classes, 8)), random.uniform(0.2, 1.2, (classes, 1))
        neighbours = retrieval.nearest(random.normal(centres[labels], scatter[labels]))
        found.append(retrieval.recall_at_1(neighbours, labels, all_classes=all_classes))
    assert_covers(found, np.mean([one.value for one in found]))
