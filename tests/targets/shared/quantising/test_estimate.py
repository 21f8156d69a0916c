"""The estimate from a few photos, against the answers that do change among very many."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.targets.shared.quantising.estimate import allowed_changes, changed_answers

KINDS = ["softmax", "sigmoid", "cosine"]


def noisy_outputs(columns, noise, mean=0.0):
    random = np.random.default_rng(0)
    original = random.normal(mean, 3, (64 * 400, columns))
    return original, original + random.normal(0, noise, original.shape)


def estimates(kind, original, smaller):
    return [changed_answers(kind, *pair) for pair in zip(np.split(original, 400), np.split(smaller, 400), strict=True)]


@pytest.mark.parametrize(("kind", "columns"), [("softmax", 2), ("softmax", 100), ("sigmoid", 1)])
def test_it_is_near_the_true_rate_and_steadier_than_counting(kind, columns):
    original, smaller = noisy_outputs(columns, 0.06)
    answer = {"softmax": lambda rows: rows.argmax(1), "sigmoid": lambda rows: rows[:, 0] > 0}[kind]
    counted = 100 * (answer(original) != answer(smaller)).reshape(400, 64).mean(1)
    found = estimates(kind, original, smaller)
    assert np.mean(found) == pytest.approx(counted.mean(), rel=0.2)
    assert np.std(found) < np.std(counted) / 2


def test_several_labels_count_against_those_that_are_present():
    original, smaller = noisy_outputs(50, 0.03, mean=-5)
    wanted = 100 * ((original > 0) != (smaller > 0)).sum() / (original > 0).sum()
    assert np.mean(estimates("sigmoid", original, smaller)) == pytest.approx(wanted, rel=0.2)


@pytest.mark.parametrize("noise", [0.1, 0.2, 0.4])
def test_it_follows_the_recall_that_embeddings_lose_up_to_a_few_points(noise):
    random, labels = np.random.default_rng(0), np.arange(2000) % 100
    original = random.normal(size=(100, 64))[labels] + 1.3 * random.normal(size=(2000, 64))
    smaller = original + noise * random.normal(size=original.shape)

    def recall(rows):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return 100 * (labels[(rows @ rows.T - 2 * np.eye(len(rows))).argmax(1)] == labels).mean()

    lost, estimate = recall(original) - recall(smaller), changed_answers("cosine", original[:64], smaller[:64])
    assert lost / 2 < estimate < lost + 1


@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 999), scale=st.floats(1e-3, 1e3))
def test_it_is_zero_without_error_and_ignores_the_outputs_scale(kind, seed, scale):
    original, error = np.random.default_rng(seed).normal(size=(2, 16, 6))
    smaller = (original + error / 20)[:8]
    assert changed_answers(kind, original, original[:8]) == 0
    found = changed_answers(kind, original, smaller)
    assert found > 0
    assert changed_answers(kind, scale * original, scale * smaller) == pytest.approx(found)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("broken", [0.0, 1.0, np.nan, np.inf])
def test_a_file_that_always_says_the_same_is_far_over_any_budget(kind, broken):
    original = np.random.default_rng(0).normal(size=(64, 20))
    assert changed_answers(kind, original, np.full_like(original, broken)) > 5


@pytest.mark.parametrize(("max_drop", "photos"), [(1, 100), (1, 136), (1, 200), (1, 5000), (0, 300), (3, 300)])
def test_a_file_at_the_limit_seldom_loses_more_than_the_budget(max_drop, photos):
    random, rate = np.random.default_rng(0), allowed_changes("softmax", max_drop, photos) / 100
    changed = random.binomial(photos, rate, 20_000)
    lost, gained, _ = random.multinomial(changed, [0.45, 0.2, 0.35]).T
    assert 0.05 < np.mean(100 * (lost - gained) / photos > max_drop) < 0.08


@given(kind=st.sampled_from(KINDS), max_drop=st.floats(0, 99), photos=st.integers(1, 100_000))
def test_a_larger_budget_never_allows_fewer_changes(kind, max_drop, photos):
    assert 0 <= allowed_changes(kind, max_drop, photos) <= allowed_changes(kind, max_drop + 1, photos) <= 100
