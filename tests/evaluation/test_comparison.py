"""The verdict on two tables of predictions, and the reading of a table that anyone may have written."""

import csv
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import tasks
from pipeline.evaluation.comparison import tables, wording
from pipeline.evaluation.comparison.pairing import Pairing
from pipeline.tasks.shared import retrieval

TASKS = tasks.known()


def table(task, **columns):
    count = len(next(iter(columns.values())))
    columns = {"photo": range(count), "sha256": range(count), "class": columns.get("label")} | columns
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return tables.read(text.getvalue().encode(), TASKS[task])


def compared(task, first, second):
    return Pairing(TASKS[task], tables.shared(first, second), ({}, {})).summary()


def single(right, **columns):
    return table(
        "single-label", label=[0] * len(right), top1=[1 - hit for hit in right], probability=[1] * len(right), **columns
    )


@pytest.mark.parametrize(("lost", "verdict"), [(5, "same"), (6, "worse")])
def test_six_photos_lost_and_none_gained_are_the_fewest_that_count(lost, verdict):
    assert compared("single-label", single([1] * 50), single([0] * lost + [1] * (50 - lost))).verdict == verdict


def test_gains_in_a_rare_class_do_not_hide_a_loss_in_the_common_one():
    before, after, weights = [0] * 40 + [1] * 40, [1] * 60 + [0] * 20, [1] * 40 + [50] * 40
    assert compared("single-label", single(before), single(after)).verdict == "better"
    found = compared("single-label", single(before), single(after, weight=weights))
    assert (found.better, found.worse, found.verdict) == (40, 20, "worse")
    assert found.difference == pytest.approx(100 * (40 - 20 * 50) / sum(weights), abs=1e-3)


def test_a_ranking_that_falls_apart_is_worse_although_no_answer_changes():
    truths, noise = np.repeat([1, 0], [20, 380]), np.random.default_rng(0).normal(size=400)
    first, second = (
        table("binary", label=truths, predicted=[0] * 400, probability=[0.01] * 400, logit=logits)
        for logits in (noise + 3 * truths - 9, noise - 9)
    )
    found = compared("binary", first, second)
    assert (found.better, found.worse, found.p_value, found.verdict) == (0, 0, 1, "worse")
    assert wording.verdict(found, "A", "B") == "B is significantly worse than A by its AUROC"
    assert compared("binary", second, first).verdict == "better"


def test_one_embedding_model_does_not_look_worse_for_having_more_photos_to_choose_from():
    random, classes = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    points = random.normal(size=(100, 4))[classes] + 0.3 * random.normal(size=(500, 4))

    def scored(count):
        nearest = retrieval.nearest(points[:count])
        return table("embedding", nearest=nearest, nearest_class=classes[nearest], **{"class": classes[:count]})

    few, many = scored(100), scored(500)
    assert sum(row.answer.truth == row.answer.given for row in few) > 20 + sum(
        row.answer.truth == row.answer.given for row in many[:100]
    )
    found = compared("embedding", few, many)
    assert (found.better, found.worse, found.images > 20) == (0, 0, True)


@pytest.mark.parametrize(("lost", "verdict"), [(6, "same"), (12, "worse")])
def test_embeddings_need_more_evidence_since_neighbours_fail_in_pairs(lost, verdict):
    classes = np.arange(100) // 2
    first, second = (
        table("embedding", nearest=nearest, nearest_class=classes[nearest], **{"class": classes})
        for nearest in (np.arange(100) ^ 1, np.where(np.arange(100) < lost, 99, np.arange(100) ^ 1))
    )
    found = compared("embedding", first, second)
    assert (found.worse, found.p_value < 0.05, found.verdict) == (lost, True, verdict)


HEADERS = {
    "single-label": "label,top1,probability,weight",
    "binary": "label,predicted,probability,logit",
    "multi-label": "label,predicted,logit0,logit1",
    "embedding": "nearest,nearest_class,weight,precision",
}
CELLS = st.sampled_from(["0", "1"] * 12 + ["", "-1", "7", "0 1", "nan", "inf", "1e308", "9" * 30, '"', "\0", "a,b"])


@given(
    st.sampled_from(list(HEADERS)),
    st.lists(st.lists(st.lists(CELLS, min_size=5, max_size=5), max_size=3), min_size=2, max_size=2),
)
def test_any_table_is_refused_or_compared(task, both):
    def read(rows):
        lines = [f"photo,sha256,class,{HEADERS[task]}", *(f"{n},{n},{','.join(row)}" for n, row in enumerate(rows))]
        return tables.read("\n".join(lines).encode(), TASKS[task])

    read_tables = []
    with suppress(ValueError):
        read_tables = [read(rows) for rows in both]
    if read_tables and (found := compared(task, *read_tables)):
        assert 0 <= found.p_value <= 1
        assert found.interval[0] - 0.01 <= found.difference <= found.interval[1] + 0.01
