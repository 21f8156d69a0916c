import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pipeline.evaluation.plausibility import Answer, Expectation


def answers(right, wrong, weight=1):
    return [Answer(0, 0, weight)] * right + [Answer(0, 1, weight)] * wrong


@pytest.mark.parametrize(("accuracy", "photos"), [(0.99, 60), (0.9, 30), (0.8, 1000), (0.6, 200)])
def test_a_sound_model_rarely_fails_against_a_log_from_other_photos(accuracy, photos):
    draws = np.random.default_rng(0).binomial(photos, accuracy, (1000, 2)).tolist()
    verdicts = [Expectation(10, 100 * log / photos, photos).shortfall(answers(n, photos - n)) for log, n in draws]
    assert sum(map(bool, verdicts)) <= 20


@pytest.mark.parametrize(("outputs", "photos"), [(2, 100), (3, 48), (1000, 200)])
def test_guessing_nearly_always_fails(outputs, photos):
    draws = np.random.default_rng(0).binomial(photos, 1 / outputs, 1000).tolist()
    verdicts = [Expectation(outputs, None, photos).shortfall(answers(n, photos - n)) for n in draws]
    assert sum(map(bool, verdicts)) >= 930


def test_too_few_photos_neither_fail_a_fair_model_nor_back_it():
    expected = Expectation(2, None, 10)
    assert (expected.shortfall(answers(7, 3)), expected.beats_chance(answers(7, 3))) == (None, False)


def test_a_balanced_subset_is_weighted_as_the_logs_split_is():
    common, rare = answers(100, 0, weight=9), answers(20, 80, weight=1)  # 92% of the split, and 60% of the subset
    expected = Expectation(5, 92, 1000)
    assert expected.shortfall(common + rare) is None
    assert "below the 92%" in expected.shortfall(answers(120, 80))


@given(st.integers(2, 1000), st.integers(1, 300), st.floats(0, 1))
def test_beating_chance_is_scipys_exact_test(outputs, photos, share):
    right = round(share**3 * photos)
    p_value = binomtest(right, photos, 1 / outputs, alternative="greater").pvalue
    assume(abs(p_value - 0.05) > 1e-9)
    assert Expectation(outputs, None, photos).beats_chance(answers(right, photos - right)) == (p_value < 0.05)
