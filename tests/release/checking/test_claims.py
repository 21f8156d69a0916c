"""A release of each task is checked, forged, and measured again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import pipeline
from pipeline.evaluation import recomputing
from tests.support import faults, forging, micro, outside, shades, shapes

ENCODED, TRUTHS = shapes.made(90, 1)
TASKS = ["single-label", "binary", "multi-label", "embedding"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Each task's folder, dataset and checkpoint. The photos are a weighted subset, drawn with a seed of its own."""
    root, made = tmp_path_factory.mktemp("tasks"), {}
    (root / "recipe.yaml").write_text(shades.RECIPE)
    tagger = shapes.trained(3).state_dict()
    heads = {"single-label": [[-1, 0, 0], [1, 0, 0]], "binary": [[1, 0, 0]], "multi-label": np.eye(3).tolist()}
    names = {"single-label": ["-plain", "red"], "binary": ["plain", "red"], "multi-label": shapes.COLOURS}
    unequal = np.flatnonzero(TRUTHS[:, 0] | (np.arange(90) < 45))
    for task in TASKS:
        state = {key: tensor for key, tensor in tagger.items() if not key.startswith("fc.")}
        if task in heads:
            state |= {key: torch.tensor(heads[task]).float() @ tagger[key] for key in ("fc.weight", "fc.bias")}
        torch.save(state, root / f"{task}.pth")
        options = {"arch": "test_resnet", "config": root / "recipe.yaml"}
        if task in names:
            (root / f"{task}.json").write_text(json.dumps(names[task]))
            options["labels"] = root / f"{task}.json"
        if task == "multi-label":
            dataset = shapes.in_table(root / task, ENCODED, TRUTHS)
        else:
            classes = [names.get(task, "ab")[n] for n in TRUTHS[unequal, 0]]
            shapes.in_folders(root / task / "test", [ENCODED[n] for n in unequal], classes)
            dataset = shapes.in_folders(
                root / task / "val", ENCODED[:30], [names.get(task, "ab")[n] for n in TRUTHS[:30, 0]]
            ).parent
        drawn = {"limit": 50, "seed": 7, "min_images": 10, "split": None if task == "multi-label" else "test"}
        export = ["onnx"] if task == "binary" and outside.ON_3_14 else None
        result = pipeline.run(
            root / f"{task}.pth",
            out=root / "out",
            dataset=dataset,
            export=export,
            dry_run=True,
            harder_photos=True,
            **options,
            **drawn,
        )
        made[task] = result, dataset, options | {"against": root / f"{task}.pth"}
    return made


@pytest.fixture
def copy(releases, hub):
    def call(task):
        result, dataset, _ = releases[task]
        return shutil.copytree(result.folder, Path("copy")), dataset, result.evaluate

    return call


def raise_everywhere(folder, score):
    """Raises the leading metric on the card and in release.json, and seals that."""
    name, value = next(iter(score.metrics.items()))
    forged = round(value + (100 - value) / 2, 3)
    assert forged > value + 0.5
    forging.raise_on_the_card(folder, value, forged)
    forging.reseal(folder, lambda document: document["evaluate"]["metrics"].update({name: forged}))
    return name


@pytest.mark.parametrize("task", TASKS)
def test_an_honest_release_passes_and_a_raised_score_does_not(task, copy, verify):
    folder, dataset, score = copy(task)
    assert score.weighted == (task in TASKS[:2])
    run = verify(folder, "--dataset", dataset)
    assert (run.status, {check["ok"] for check in run.checks.values()}) == (0, {True})
    assert [run.json["claim"][key] for key in ("ok", "same_photos", "measured")] == [True, True, score.metrics]
    assert all(name in run.checks["score"]["detail"] for name in score.metrics.keys() - {"balanced_top1"})

    name = raise_everywhere(folder, score)
    run = verify(folder, "--dataset", dataset)
    assert (run.status, f"gives {name} as" in run.failed["score"], run.json["claim"]["ok"]) == (1, True, False)


@pytest.mark.skipif(not outside.ON_3_14, reason=outside.NEEDS_3_14)
@pytest.mark.parametrize("resealed", [False, True])
def test_a_swapped_export_and_a_raised_accuracy_fail_against_the_source(resealed, copy, releases):
    folder, _, score = copy("binary")
    assert pipeline.verify(folder, **releases["binary"][2]).ok
    own = {"dataset": releases["binary"][1], "split": "test", "limit": 50, "seed": 7}
    assert pipeline.evaluate(folder, export="onnx", **own).claim is None  # The claim is the weights'.
    forging.retrain_onnx(folder / "onnx/model.onnx", np.random.default_rng(0).permuted)
    forging.raise_on_the_card(folder, score.metrics["accuracy"], 99.9)
    if resealed:
        forging.reseal(folder)
    with pytest.raises(pipeline.CheckError, match=f"in: {'' if resealed else 'files, '}card, onnx") as caught:
        pipeline.verify(folder, **releases["binary"][2])
    assert [check.ok for check in caught.value.result.checks] == [True] * 5


def test_only_the_photos_expose_other_weights_under_a_new_seal(copy, verify):
    folder, dataset, _ = copy("single-label")
    faults.weights(lambda tensors: {key: -t for key, t in tensors.items() if t.shape[:1] == (2,)})(folder)
    forging.reseal(folder)
    run = verify(folder)
    assert (run.status, "that these weights earn the claimed score" in run.stderr) == (0, True)
    run = verify(folder, "--dataset", dataset)
    assert (run.status, run.failed, run.json["claim"]["same_photos"]) == (1, {}, True)
    run = verify(folder, "--dataset", dataset, "--seed", 1)
    assert (run.status, "is significantly below" in run.json["claim"]["detail"]) == (1, True)


def test_other_photos_test_only_whether_the_claim_is_plausible(copy, verify):
    folder, dataset, _ = copy("single-label")
    Path("default.yaml").write_text("evaluate.seed: 0")
    for options in ((dataset, "--limit", 40), (dataset, "--config", "default.yaml"), (dataset / "val",)):
        run = verify(folder, "--dataset", *options)
        assert (run.status, run.json["claim"]["ok"], run.json["claim"]["same_photos"]) == (0, True, False)
        assert "only whether it is plausible" in run.stderr
    assert verify(folder, "--dataset", "no-such-folder").status == 2


def test_evaluate_compares_its_number_with_the_claim(copy, command, hub):
    folder, dataset, score = copy("single-label")
    own = ("--dataset", dataset, "--split", "test", "--limit", 50, "--seed", 7)
    run = command("evaluate", folder, *own)
    assert (run.status, run.json["claim"]["ok"], f"claims {score.top1:.1f}%" in run.stderr) == (0, True, True)
    assert command("evaluate", folder, *own[:-1], 1).json["claim"]["ok"] is None
    assert command("evaluate", folder, "--dataset", dataset / "val").json["claim"] is None

    forging.raise_on_the_card(folder, score.top1, 99.9)
    hub.add("them/model", {path.name: path.read_bytes() for path in folder.iterdir()})
    for model in (folder, "them/model"):
        run = command("evaluate", model, *own)
        assert (run.status, run.json["top1"], "but the card claims 99.9%" in run.stderr) == (1, score.top1, True)

    (folder / "release.json").write_text('{"hubship"')
    run = command("evaluate", folder, *own)
    assert (run.status, run.json["claim"], "not compared" in run.stderr) == (0, None, True)


def test_a_release_without_a_score_has_no_claim_to_measure(verify, micro_release, photo_folder):
    run = verify(micro_release, "--dataset", photo_folder)
    assert (run.status, run.json["claim"]["ok"]) == (0, None)


@pytest.mark.parametrize(
    ("before", "after", "detail"),
    [
        (",262,796,", ",262,262,", "7 right at top-1"),
        (",n02112706,262,", ",n03781244,262,", "other photos or classes"),
        ("top1", "best", "lacks the column 'top1'"),
        (",fp32\n", "\n", "different lengths"),
    ],
)
def test_predictions_that_do_not_give_the_score_fail(before, after, detail, verify, old):
    forging.replace(old / "predictions.csv", before, after)
    forging.reseal(old)
    assert detail in verify(old).failed["score"]


PHOTO = st.lists(st.tuples(st.booleans(), st.sampled_from([-3, -1, 0.5, 2, 25, 30, 40])), min_size=2, max_size=2)


@settings(max_examples=30)
@given(st.lists(PHOTO, max_size=12))
def test_the_range_holds_scikit_learn_s_score(photos):
    truths, logits = np.array([[(True, 1)] * 2, [(False, 1)] * 2, *photos]).transpose(2, 0, 1)
    marked = {"label": truths, "predicted": logits >= 0}
    table = {name: [" ".join(map(str, row.nonzero()[0])) for row in rows] for name, rows in marked.items()}
    table |= {f"logit{n}": list(map(str, column)) for n, column in enumerate(logits.T)}
    wanted = {f"f1_{mean}": metrics.f1_score(truths, logits >= 0, average=mean) for mean in ("micro", "macro")}
    for name, value in (wanted | {"map": metrics.average_precision_score(truths, logits)}).items():
        low, high = recomputing.metric(name, table)
        assert low - 1e-9 <= 100 * value <= high + 1e-9


def test_a_repo_s_claim_is_measured_at_its_dataset_s_own_commit(cli, verify, hub, token, photo_folder):
    files = {f"val/{path.relative_to(photo_folder)}": path.read_bytes() for path in photo_folder.glob("*/*")}
    dataset = hub.add("datasets/them/photos", files)
    assert cli(micro.NAME, "--dataset", "them/photos", "--min-images", 10, "--repo", "team/model").status == 0
    dataset.commit(dict(list(files.items())[1:]))
    for name, is_the_same in (("them/photos", True), ("them/photos@main", False)):
        run = verify("team/model", "--dataset", name)
        assert (run.status, run.checks["card"]["notes"], run.json["claim"]["same_photos"]) == (0, [], is_the_same)
