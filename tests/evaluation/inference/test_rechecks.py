import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.evaluation.inference.answers import summarise
from pipeline.evaluation.inference.rechecks import recheck_in_fp32


def photos(seed, count=1000):
    """Logits, and labels that are often near the edge of the top 5."""
    random = np.random.default_rng(seed)
    logits = torch.from_numpy(random.normal(0, 10, (count, 20))).float()
    return random, logits, logits.argsort(descending=True)[range(count), random.integers(0, 8, count)].numpy()


def settle(logits, errors, truths):
    asked = []

    def exact(places):
        asked.extend(places)
        return summarise(logits[places], truths[places], exact=True)

    quick = summarise(logits + torch.from_numpy(errors).float(), truths, exact=False)
    answers, rechecks = recheck_in_fp32(quick, np.arange(len(logits))[::-1], "bf16", exact)
    assert len(asked) == len(set(asked)) == rechecks.rerun + rechecks.audited == answers["exact"].sum()
    right = (answers["top"][:, 0] == logits.argmax(1).numpy()).all()
    return right and (answers["in_top5"] == (logits.topk(5).indices.numpy() == truths[:, None]).any(1)).all(), rechecks


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_no_change_smaller_than_the_gap_alters_an_answer(seed, classes):
    random = np.random.default_rng(seed)
    logits, truths = torch.from_numpy(random.normal(0, 1, (50, classes))), random.integers(-1, classes, 50)
    before = summarise(logits, truths, exact=True)
    moved = logits + torch.from_numpy(random.choice([0, 0.99], logits.shape) * before["gap"][:, None])
    after = summarise(moved, truths, exact=True)
    assert (after["top"][:, 0] == before["top"][:, 0]).all()
    assert (after["in_top5"] == before["in_top5"]).all()


@given(st.integers(0, 10**6), st.floats(0.001, 3))
def test_errors_of_any_size_end_in_fp32s_answers(seed, size):
    random, logits, truths = photos(seed, 300)
    assert settle(logits, random.normal(0, size, logits.shape), truths)[0]


@pytest.mark.parametrize(("size", "widened", "fell_back"), [(0.01, False, False), (0.08, True, False), (2, True, True)])
def test_the_margin_follows_the_errors(size, widened, fell_back):
    random, logits, truths = photos(0)
    right, rechecks = settle(logits, random.normal(0, size, logits.shape), truths)
    assert (right, rechecks.margin > 0.25, rechecks.fell_back) == (True, widened, fell_back)
    assert (rechecks.rerun + rechecks.audited == 1000) == fell_back
    assert rechecks.audited >= 24


def test_the_spot_check_finds_errors_that_no_margin_would():
    _, logits, truths = photos(0)
    errors = np.zeros(logits.shape)
    errors[::5, 3] = 200  # confidently wrong
    right, rechecks = settle(logits, errors, truths)
    assert (right, rechecks.fell_back) == (True, True)


@pytest.mark.parametrize("overflow", [np.nan, np.inf])
def test_an_overflow_is_rerun(overflow):
    _, logits, truths = photos(0)
    errors = np.zeros(logits.shape)
    errors[7, 3] = overflow
    right, rechecks = settle(logits, errors, truths)
    assert (right, rechecks.fell_back) == (True, False)
