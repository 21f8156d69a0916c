"""Each task's figures against the field's libraries, on outputs that are made up."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors
from timm.task import MultiLabelClassificationEvaluator

from pipeline import InputError, tasks
from pipeline.evaluation.inference.answers import in_full, summarise
from pipeline.tasks.base import Labels
from pipeline.tasks.records import Outcomes
from pipeline.tasks.shared import accuracy, binomial, retrieval

SEEDS = st.integers(0, 10**6)
FEW = settings(max_examples=10)


def measure(head, logits, truths, weights=None, sizes=None):
    task, logits, ones = tasks.of(head), torch.tensor(logits).float(), np.ones(len(truths))
    answers = in_full(logits) if task.needs_all_outputs else summarise(logits, truths, exact=True)
    sizes, weights = (ones if given is None else given for given in (sizes, weights))
    estimates, details = task.measure(Outcomes(answers, truths, truths, sizes, weights, None, True), head.names)
    return {name: estimate.value / 100 for name, estimate in estimates.items()}, details


@FEW
@given(SEEDS)
def test_single_label_is_scikit_learns_with_weights(seed):
    random = np.random.default_rng(seed)
    logits, truths, sizes = random.normal(size=(70, 7)), np.arange(70) % 7, random.integers(10, 99, 7)
    weights = sizes[truths] / 10
    found, _ = measure(Labels(outputs=7, names=tuple("abcdefg")), logits, truths, weights, sizes[truths])
    top = {f"top{k}": metrics.top_k_accuracy_score(truths, logits, k=k, sample_weight=weights) for k in (1, 5)}
    balanced = metrics.balanced_accuracy_score(truths, logits.argmax(1))
    assert found == pytest.approx(top | {"balanced_top1": balanced}, abs=1e-5)


@FEW
@given(SEEDS)
def test_binary_is_scikit_learns_with_weights_and_ties(seed):
    logits, truths = np.random.default_rng(seed).normal(size=60).round(), (np.arange(60) < 20).astype(int)
    weights = np.where(truths, 1, 3.5)
    found, _ = measure(Labels(outputs=1, names=("no", "yes")), logits[:, None], truths, weights)
    assert found == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(truths, logits, sample_weight=weights),
            "accuracy": metrics.accuracy_score(truths, logits >= 0, sample_weight=weights),
            "f1": metrics.f1_score(truths, logits >= 0, sample_weight=weights),
        },
        abs=2e-5,
    )


@FEW
@given(SEEDS, st.integers(1, 5))
def test_multi_label_is_timms_on_the_labels_that_the_dataset_has(seed, known):
    random = np.random.default_rng(seed)
    logits, truths = random.normal(size=(60, 6)).round(1), random.integers(0, 2, (60, 6), np.int8)
    truths[:, known:] = -1
    found, details = measure(Labels(outputs=6, names=tuple("abcdef"), independent=True), logits, truths)
    (peer := MultiLabelClassificationEvaluator()).update(
        *(torch.tensor(t[:, :known]).float() for t in (logits, truths))
    )
    wanted = [peer.compute()[name] / 100 for name in ("map", "micro_f1", "macro_f1")]
    assert list(found.values()) == pytest.approx(wanted, abs=2e-5)
    assert [(one.name, one.positives) for one in details["per_label"]] == list(
        zip("abcdef", truths.sum(0), strict=True)
    )[:known]


@FEW
@given(SEEDS)
def test_the_nearest_photo_is_scikit_learns_in_any_number_of_parts(seed):
    embeddings = np.random.default_rng(seed).normal(size=(50, 4)) * np.arange(1, 51)[:, None]
    wanted = NearestNeighbors(n_neighbors=1, metric="cosine").fit(embeddings).kneighbors(return_distance=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "_SIMILARITIES_AT_ONCE", seed % 3000)
        assert retrieval.nearest(embeddings).tolist() == wanted[:, 0].tolist()


@pytest.mark.parametrize(
    ("head", "truths", "kept"),
    [
        (Labels(outputs=5, names=tuple("abcde")), [0, 1, 2, 3], ["top1"]),
        (Labels(outputs=1, names=("no", "yes")), [0, 0, 0, 0], ["accuracy"]),
        (Labels(outputs=2, names=("a", "b"), independent=True), [[1, 0]] * 4, []),
        (Labels(outputs=3), [0, 0, 0, 0], []),
        (Labels(outputs=3), [0, 1, 2, 3], []),
    ],
)
def test_a_metric_that_cannot_fail_is_left_out(head, truths, kept):
    logits = np.random.default_rng(0).normal(size=(4, head.outputs))
    assert list(measure(head, logits, np.array(truths))[0]) == kept


def test_a_class_is_weak_only_with_enough_photos_and_a_clear_gap():
    answers = [("few", "x")] * 9 + [("near", "near")] * 7 + [("near", "x")] * 3
    answers += [("weak", "weak")] * 2 + [("weak", "x")] * 3 + [("weak", "y")] * 5
    (weak,) = accuracy.worst_classes(answers, 80)
    assert (weak.name, weak.top1_correct, weak.images, weak.mistaken_for) == ("weak", 2, 10, "y")


@pytest.mark.parametrize(
    ("head", "fitting"),
    [
        (Labels(outputs=0), ["embedding"]),
        (Labels(outputs=1, names=("a", "b"), independent=True), ["binary"]),
        (Labels(outputs=2, names=("a", "b")), ["multi-label", "single-label"]),
        (Labels(outputs=2, names=("a", "b"), independent=True), ["multi-label"]),
        (Labels(outputs=1000, label_set="imagenet-1k", independent=False), ["single-label"]),
    ],
)
def test_a_stated_task_must_fit_the_head_and_its_records(head, fitting):
    for name in tasks.known():
        if name in fitting:
            assert tasks.of(tasks.with_stated(head, name)).name == name
        else:
            with pytest.raises(InputError, match=f"--task {name} needs"):
                tasks.with_stated(head, name)


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_sign_test_is_scipys(better, worse):
    assert binomial.sign_test(better, worse) == pytest.approx(binomtest(better, better + worse).pvalue)
