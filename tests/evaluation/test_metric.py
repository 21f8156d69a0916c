import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pipeline.evaluation import metric, statistics


@given(st.integers(1, 50_000), st.floats(0, 1))
def test_the_interval_is_scipys_wilson(total, share):
    correct = round(total * share)
    low, high = binomtest(correct, total).proportion_ci(method="wilson")
    assert statistics.interval(correct, total) == pytest.approx((100 * low, 100 * high), abs=0.0051)


def test_top_k_counts():
    counts = metric.TopK(keep_in_memory=True).compute(predictions=[[7, 1, 2, 3, 4]] * 4, references=[7, 4, 5, -1])
    assert counts == {"top1": 1, "top5": 2}
