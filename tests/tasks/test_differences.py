"""The differences between two models, and their tests. The oracles are scikit-learn, SciPy and simulations."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from pipeline import tasks
from pipeline.tasks.records import Answer
from pipeline.tasks.shared import binomial, differences, retrieval

TASKS = tasks.known()


def classified(right):
    return [Answer(frozenset([0]), frozenset([0 if hit else 1])) for hit in right]


def binary(truths, logits):
    return [
        Answer(frozenset([int(t)]), frozenset([int(x >= 0)]), scores=[x])
        for t, x in zip(truths, logits.tolist(), strict=True)
    ]


def tagged(truths, logits, *, scores=True):
    def marked(row):
        return frozenset(row.nonzero()[0].tolist())

    return [
        Answer(marked(t), marked(x >= 0), scores=x.tolist() if scores else ())
        for t, x in zip(truths, logits, strict=True)
    ]


def logits_of(random, truths, strengths):
    """Two models' outputs, which share half of their noise, as two versions of a model do."""
    common = random.normal(size=truths.shape)
    return [strength * (truths - 0.5) + (common + random.normal(size=truths.shape)) / 2**0.5 for strength in strengths]


@given(st.integers(0, 400), st.integers(0, 400), st.floats(1, 50))
def test_equal_weights_give_mcnemar_s_exact_test(better, worse, weight):
    wanted = stats.binomtest(better, better + worse).pvalue if better + worse else 1
    assert binomial.weighted_sign_test([weight] * better, [weight] * worse) == pytest.approx(wanted, rel=1e-9)


@given(st.lists(st.tuples(st.sampled_from([1, 2, 5, 10, 20]), st.booleans()), min_size=1, max_size=9))
def test_unequal_weights_give_the_share_of_all_sign_flips_that_are_as_extreme(photos):
    gained, lost = ([weight for weight, won in photos if won == side] for side in (True, False))
    flips = np.array(list(itertools.product([1, -1], repeat=len(photos)))) @ (gained + lost)
    assert binomial.weighted_sign_test(gained, lost) == pytest.approx(
        np.mean(abs(flips) >= abs(sum(gained) - sum(lost)))
    )


def test_the_normal_curve_takes_over_without_a_jump():
    gained, lost = [1, 4, 10] * 56, [1, 4, 10] * 44
    exact, beyond = binomial.weighted_sign_test(gained, lost), binomial.weighted_sign_test([*gained, 1], lost)
    assert (0.05 < exact < 0.2, beyond) == (True, pytest.approx(exact, abs=0.005))


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(0, 3))
def test_each_metric_is_scikit_learn_s_also_with_ties(seed, digits):
    random = np.random.default_rng(seed)
    truths = np.vstack([np.eye(3, dtype=int), random.integers(0, 2, (20, 3))])
    both = [logits.round(digits) for logits in logits_of(random, truths, (1, 2))]

    def check(task, answers, metric, oracle):
        found = TASKS[task].difference(*map(answers, both), [1] * len(truths))
        assert (found.metric, [found.first, found.second]) == (
            metric,
            pytest.approx([100 * oracle(x) for x in both], abs=1e-3),
        )

    check(
        "binary",
        lambda x: binary(truths[:, 0], x[:, 0]),
        "auroc",
        lambda x: metrics.roc_auc_score(truths[:, 0], x[:, 0]),
    )
    check("binary", lambda x: binary([0] * 23, x[:, 0]), "accuracy", lambda x: np.mean(x[:, 0] < 0))
    check("multi-label", lambda x: tagged(truths, x), "map", lambda x: metrics.average_precision_score(truths, x))
    check(
        "multi-label",
        lambda x: tagged(truths, x, scores=False),
        "f1_micro",
        lambda x: metrics.f1_score(truths, x >= 0, average="micro"),
    )


def test_a_photo_s_influence_is_the_derivative_of_average_precision_by_its_weight():
    random = np.random.default_rng(0)
    truths, scores = random.random(15) < 0.4, random.normal(size=15).round(1)
    value, influences = differences._average_precision(scores.tolist(), truths.tolist())
    nudged = [metrics.average_precision_score(truths, scores, sample_weight=1 + 1e-6 * row) for row in np.eye(15)]
    assert influences == pytest.approx((np.array(nudged) - value) / 1e-6, abs=1e-5)


def accuracy_trial(random, count, gains, losses, weights=(1,)):
    """`gains` and `losses` are the chances of each group of photos, which has one of the `weights`."""
    group, draw = np.arange(count) % len(weights), random.random(count)
    gains, losses, weights = map(np.array, (gains, losses, weights))
    answers = classified(draw >= gains[group]), classified(draw < 1 - losses[group])
    return TASKS["single-label"].difference(*answers, weights[group].tolist()), np.average(
        gains - losses, weights=weights
    )


def auroc_trial(random, positives, negatives, strengths):
    truths = np.repeat([1, 0], [positives, negatives])
    answers = [binary(truths, logits) for logits in logits_of(random, truths, strengths)]
    return TASKS["binary"].difference(*answers, []), np.diff(stats.norm.cdf(np.array(strengths) / 2**0.5))[0]


def tagging_trial(random, count, shares, strengths, scores):
    truths, shares = random.random((count, len(shares))) < shares, np.array(shares)
    answers = [tagged(truths, logits, scores=scores) for logits in logits_of(random, truths, strengths)]
    quantiles = (np.arange(500)[:, None] + 0.5) / 500

    def true_value(strength):
        if scores:
            negatives = (1 - shares) * stats.norm.sf(stats.norm.isf(quantiles) + strength)
            return (shares * quantiles / (shares * quantiles + negatives)).mean()
        right = stats.norm.cdf(strength / 2)
        return 2 * right * shares.sum() / (shares * (1 + right) + (1 - shares) * (1 - right)).sum()

    return TASKS["multi-label"].difference(*answers, []), true_value(strengths[1]) - true_value(strengths[0])


def recall_trial(random, classes):
    """Two models of the same quality."""
    truths = np.repeat(np.arange(classes), 5)
    common = 1.2 * random.normal(size=(classes, 8))[truths] + 0.5 * random.normal(size=(len(truths), 8))
    found = [truths[retrieval.nearest(common + 0.5 * random.normal(size=common.shape))] for _ in range(2)]
    answers = [[Answer(frozenset([a]), frozenset([b])) for a, b in zip(truths, near, strict=True)] for near in found]
    return TASKS["embedding"].difference(*answers, []), 0


TRIALS = {
    "top-1, 30 photos": (accuracy_trial, 30, [0.02], [0.15]),
    "top-1, 300 photos": (accuracy_trial, 300, [0.05], [0.08]),
    "top-1, rare changes": (accuracy_trial, 300, [0], [0.01]),
    "top-1, weighted": (accuracy_trial, 300, [0.2, 0.05, 0.01], [0.02, 0.05, 0.06], [1, 3, 20]),
    "AUROC, 8 positives": (auroc_trial, 8, 100, (2.5, 1.5)),
    "AUROC, 200 photos": (auroc_trial, 100, 100, (1.5, 1.2)),
    "mAP, common labels": (tagging_trial, 200, [0.5, 0.3, 0.2], (2, 1.5), True),
    "mAP, rare labels": (tagging_trial, 150, [0.3, 0.1, 0.05, 0.03, 0.02, 0.02], (2.5, 1.5), True),
    "mAP, equal models": (tagging_trial, 150, [0.3, 0.1, 0.05, 0.03, 0.02, 0.02], (2, 2), True),
    "micro F1": (tagging_trial, 100, [0.3, 0.1, 0.05], (2.5, 2), False),
    "recall at 1": (recall_trial, 40),
}


@pytest.mark.parametrize("rounds", [150, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", TRIALS)
def test_the_interval_covers_the_true_difference(case, rounds):
    (trial, *settings), random = TRIALS[case], np.random.default_rng(0)
    results = [trial(random, *settings) for _ in range(rounds)]
    lows, highs, truths = np.array([(*found.interval, 100 * true) for found, true in results]).T
    covered, scatter = (
        np.mean((lows <= truths) & (truths <= highs)),
        np.std([one.second - one.first for one, _ in results]),
    )
    print(f"{case}: covers {covered:.1%}; {np.mean(highs - lows) / (3.92 * scatter):.2f} times the ideal width")
    assert covered >= stats.binom.ppf(0.001, rounds, 0.95) / rounds
    assert np.mean(highs - lows) < 1.8 * 3.92 * scatter
