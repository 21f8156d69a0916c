"""A model of each task goes from its checkpoint to a pushed repo. The oracles are its own outputs and scikit-learn."""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn import metrics
from transformers import BitImageProcessorPil, ResNetConfig, ResNetForImageClassification

from pipeline.release import card_text
from tests.support import cards, outside, shades, shapes

ENCODED, TRUTHS = shapes.made(90, 1)
RED = ["plain", "red"]
EXPORT = ("--export", "onnx") if outside.ON_3_14 else ()


@pytest.fixture(scope="module")
def models():
    return {outputs: shapes.trained(outputs) for outputs in (1, 3)}


@pytest.fixture
def release(cli):
    def run(model, *args, names=None, **saved):
        torch.save({"state_dict": model.state_dict(), **saved}, "model.pth")
        Path("recipe.yaml").write_text(shades.RECIPE)
        Path("names.json").write_text(json.dumps(names))
        labels = ["--labels", "names.json"] if names else []
        return cli("model.pth", "--arch", "test_resnet", "--config", "recipe.yaml", "--min-images", 50, *labels, *args)

    return run


def outputs_of(model, encoded=ENCODED):
    with torch.no_grad():
        return model(shapes.pixels(encoded)).numpy()


def pushed(hub, model):
    """Runs the snippets of the pushed card, and returns its claims, their variables and the model's own output."""
    content = hub.repos["team/model"].files["README.md"]
    scopes = cards.run_snippets(content.decode())
    with torch.no_grad():
        wanted = model(shades.transform()(Image.open("photo.jpg"))[None])[0]
    (results,) = card_text.split(content).metadata["model-index"][0]["results"]
    return [claim["value"] for claim in results["metrics"]], scopes, wanted


def in_percent(**values):
    return pytest.approx({name: 100 * value for name, value in values.items()}, abs=2e-3)


def test_a_binary_model(release, command, models, hub, token):
    folder = shapes.in_folders("val", ENCODED, [RED[n] for n in TRUTHS[:, 0]])
    run = release(models[1], "--dataset", folder, "--repo", "team/model", *EXPORT, names=RED)
    logits, truths = outputs_of(models[1])[:, 0], TRUTHS[:, 0]
    wanted = in_percent(
        auroc=metrics.roc_auc_score(truths, logits),
        accuracy=metrics.accuracy_score(truths, logits >= 0),
        f1=metrics.f1_score(truths, logits >= 0),
    )
    score = run.json["evaluate"]
    assert (run.status, run.json["task"], score["top1"], score["metrics"]) == (0, "binary", None, wanted)
    assert 70 < score["metrics"]["auroc"] < 100

    claims, scopes, logit = pushed(hub, models[1])
    assert claims == list(score["metrics"].values())
    by_pipeline, *exact = [scope["probability"] for scope in scopes if "probability" in scope]
    assert exact == pytest.approx([logit.sigmoid().item()] * (3 if EXPORT else 2), abs=1e-5)
    assert by_pipeline == pytest.approx(exact[0], abs=1e-5)
    assert command("evaluate", "team/model", "--dataset", folder).json["metrics"] == wanted
    assert command("push", run.json["folder"], "--repo", "team/model").json["evaluate"] == score

    numbered = shapes.in_folders("numbered", ENCODED, TRUTHS[:, 0])
    assert command("evaluate", "team/model", "--dataset", numbered).json["metrics"] == wanted
    negatives = shapes.in_folders("negatives", ENCODED, ["plain"] * 90)
    assert command("evaluate", "team/model", "--dataset", negatives).json["metrics"] == in_percent(
        accuracy=np.mean(logits < 0)
    )
    swapped = release(models[1], "--dataset", folder, names=RED[::-1])
    assert (swapped.status, "in this order: 'plain', 'red'" in swapped.stderr) == (1, True)


def test_a_multi_label_model(release, command, models, hub, token):
    table = shapes.in_table("tagged", ENCODED, TRUTHS)
    run = release(models[3], "--dataset", table, "--repo", "team/model", *EXPORT, names=shapes.COLOURS)
    logits, score = outputs_of(models[3]), run.json["evaluate"]
    wanted = in_percent(
        map=metrics.average_precision_score(TRUTHS, logits),
        **{f"f1_{mean}": metrics.f1_score(TRUTHS, logits >= 0, average=mean) for mean in ("micro", "macro")},
    )
    assert (run.status, run.json["task"], run.json["assumptions"], score["metrics"]) == (0, "multi-label", [], wanted)
    recalls = 100 * metrics.recall_score(TRUTHS, logits >= 0, average=None)
    assert [label["recall"] for label in score["per_label"]] == pytest.approx(recalls, abs=1e-3)
    with Path(run.json["folder"], "predictions.csv").open(newline="") as stream:
        published = sorted(float(row["probability2"]) for row in csv.DictReader(stream))
    assert published == pytest.approx(sorted(torch.tensor(logits[:, 2]).sigmoid().tolist()), abs=1e-5)

    claims, scopes, logit = pushed(hub, models[3])
    assert claims == list(score["metrics"].values())
    by_name = {answer["label"]: answer["score"] for answer in scopes[0]["answers"]}
    shown = [
        [by_name[name] for name in shapes.COLOURS],
        *(s["probabilities"].tolist() for s in scopes if "probabilities" in s),
    ]
    np.testing.assert_allclose(shown, [logit.sigmoid()] * (4 if EXPORT else 3), atol=1e-5)

    options = ("--arch", "test_resnet", "--config", "recipe.yaml", "--labels", "names.json", "--dataset", table)
    audit = command("verify", "team/model", "--against", "model.pth", "--task", "multi-label", *options).json
    assert (audit["ok"], audit["answers"]["changed"], audit["answers"]["source_metrics"]) == (True, 0, wanted)
    shuffled = release(models[3], "--dataset", table, names=["green", "blue", "red"])
    assert (shuffled.status, "in this order: 'red', 'green', 'blue'" in shuffled.stderr) == (1, True)


@pytest.mark.parametrize("architecture", ["test_resnet", "resnet18", "vit_tiny_patch16_224"])
def test_a_backbone(architecture, release, command, hub, token):
    torch.manual_seed(0)
    size = {"img_size": 32, "depth": 1} if "vit" in architecture else {}
    model = timm.create_model(architecture, num_classes=0, **size).eval()
    classes = TRUTHS @ [1, 2, 4]
    folder = shapes.in_folders("val", [*ENCODED, *ENCODED[:9]], [f"secret{n}" for n in [*classes, *classes[:9]]])
    arguments = ("--model-arg", "depth=1") if size else ()
    run = release(model, "--dataset", folder, "--repo", "team/model", "--arch", architecture, *arguments)
    assert run.status == 0, run.stderr
    unit = torch.nn.functional.normalize(torch.tensor(outputs_of(model)).double()).numpy()
    wanted = in_percent(recall_at_1=np.mean(classes[(unit @ unit.T - 2 * np.eye(90)).argmax(1)] == classes))
    score = run.json["evaluate"]
    assert (run.status, run.json["task"], score["metrics"], score["copies"]) == (0, "embedding", wanted, 9)
    assert command("evaluate", "team/model", "--dataset", folder).json["metrics"] == wanted
    assert not any(b"secret" in content for content in hub.repos["team/model"].files.values())

    claims, scopes, embedding = pushed(hub, model)
    variables = {name: value for scope in scopes for name, value in scope.items()}
    assert claims == [score["metrics"]["recall_at_1"]]
    np.testing.assert_allclose(variables["first"], embedding, atol=1e-4)
    assert variables["feature_map"].shape[1:] == ((192, 2, 2) if size else (len(embedding), 1, 1))
    pooling = "the class token" if size else "the average over all positions"
    assert f"| Embedding | {len(embedding)} values, {pooling} |" in Path(run.json["folder"], "README.md").read_text()


def test_a_backbone_without_suitable_photos_is_released_without_a_score(release, command, token):
    model, single = timm.create_model("test_resnet", num_classes=0).eval(), shapes.in_folders("val", ENCODED, range(90))
    for dataset in ("auto", single):
        run = release(model, "--dataset", dataset, "--repo", "team/model")
        assert (run.status, run.json["evaluate"], "recall needs" in run.json["skipped"]["evaluate"]) == (0, None, True)
    assert "several different photos" in command("evaluate", "team/model", "--dataset", single).json["error"]["cause"]


@pytest.mark.parametrize(
    ("recorded", "options", "task"),
    [
        ({"class_map": "", "task": "multilabel"}, (), "multi-label"),  # timm's script
        ({"class_map": ""}, (), "single-label"),
        ({"multilabel": True}, (), "multi-label"),
        ({}, ("--task", "multi-label"), "multi-label"),
        ({}, (), None),
    ],
)
def test_the_task_is_recorded_stated_or_assumed(recorded, options, task, release, models, hub, token):
    saved = {"args": argparse.Namespace(**recorded)}
    run = release(models[3], "--skip", "evaluate", "--repo", "team/model", *options, names=shapes.COLOURS, **saved)
    if not task:
        assert (run.status, 'configure.task: "single-label"' in run.stderr, hub.writes) == (1, True, [])
        return
    assert run.status == 0, run.stderr
    config = json.loads(hub.repos["team/model"].files["config.json"])
    assert (run.json["task"], run.json["assumptions"], "problem_type" in config) == (task, [], task == "multi-label")


def test_records_options_and_photos_that_conflict_stop_the_run(release, models):
    table, folder = shapes.in_table("tagged", ENCODED, TRUTHS), shapes.in_folders("val", ENCODED, shapes.COLOURS * 30)
    single, multi = ({"args": argparse.Namespace(multilabel=value)} for value in (False, True))
    for options, saved, cause in (
        (("--task", "multi-label"), single, "recorded as single-label"),
        (("--dataset", table), single, "any number of labels"),
        (("--dataset", folder), multi, "exactly one label"),
        (("--task", "binary"), {}, "needs a head with one output"),
    ):
        run = release(models[3], *options, names=shapes.COLOURS, **saved)
        assert (run.status, cause in run.json["error"]["cause"]) == (2, True)


@pytest.mark.parametrize(("outputs", "problem"), [(1, None), (3, "multi_label_classification"), (1, "regression")])
def test_a_model_in_transformers_format_keeps_its_sigmoid_in_both_formats(outputs, problem, cli, command):
    torch.manual_seed(0)
    shape = {"embedding_size": 64, "hidden_sizes": [64, 128, 256, 512], "depths": [1] * 4, "layer_type": "basic"}
    model = ResNetForImageClassification(ResNetConfig(**shape, num_labels=outputs, problem_type=problem)).eval()
    model.save_pretrained("theirs")
    BitImageProcessorPil(size={"shortest_edge": 40}, crop_size={"height": 40, "width": 40}).save_pretrained("theirs")
    Path("names.txt").write_text("\n".join(RED if outputs == 1 else shapes.COLOURS))
    dataset = (
        shapes.in_table("val", ENCODED, TRUTHS) if outputs > 1 else shapes.in_folders("val", ENCODED, TRUTHS[:, 0])
    )
    native = cli("theirs", "--labels", "names.txt", "--dataset", dataset, "--harder-photos")
    if problem == "regression":
        assert (native.status, "regression" in native.stderr) == (2, True)
        return
    in_timm = cli(native.json["folder"], "--format", "timm", "--skip", "evaluate", "--out", "again")
    assert [run.json["task"] for run in (native, in_timm)] == ["binary" if outputs == 1 else "multi-label"] * 2
    assert in_timm.json["classes"] == native.json["classes"]
    again = command("evaluate", in_timm.json["folder"], "--dataset", dataset).json
    assert again["metrics"] == pytest.approx(native.json["evaluate"]["metrics"], abs=0.1)
