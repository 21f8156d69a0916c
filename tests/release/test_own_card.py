"""The card of a user's own model, and its commands. The oracles are the model's own outputs and scikit-learn."""

import argparse
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn import metrics

from pipeline import tasks
from pipeline.release import thresholds
from pipeline.tasks.base import Labels
from pipeline.tasks.records import Outcomes
from tests.support import cards, ncnn_files, shades, shapes

ENCODED, TRUTHS = shapes.made(60, 1)
ARGUMENTS = {"model": "test_resnet", "opt": "adamw", "lr": 0.003, "output": "/home/jo/runs", "hub_token": "hf_jo"}


def saved(outputs, path="model.pth"):
    """Saves a random network whose answers vary, and returns its outputs for the photos."""
    torch.manual_seed(0)
    model, pixels = timm.create_model("test_resnet", num_classes=outputs), shapes.pixels(ENCODED)
    torch.optim.swa_utils.update_bn([pixels], model)
    with torch.no_grad():
        if outputs:
            model.fc.bias -= model.eval()(pixels).mean(0)
        Path(path).parent.mkdir(exist_ok=True)
        torch.save({"state_dict": model.state_dict(), "epoch": 4, "args": argparse.Namespace(**ARGUMENTS)}, path)
        Path("recipe.yaml").write_text(shades.RECIPE)
        return model.eval()(pixels).numpy()


@pytest.fixture
def release(cli):
    def run(names, *args):
        Path("names.json").write_text(json.dumps(names))
        labels = ["--labels", "names.json"] if names else []
        return cli("model.pth", "--config", "recipe.yaml", "--min-images", 50, "--harder-photos", *labels, *args)

    return run


def with_mistakes(answers, classes):
    return np.where(np.arange(len(answers)) % 4 == 0, (answers + 1) % classes, answers)


def assert_commands_repeat(run, command):
    """Runs the card's commands. They must give the same files but the card's own, and the same score."""
    first = shutil.move(run.json["folder"], Path("first"))
    built, *scored = cards.run_commands((first / "README.md").read_text(), command)
    files = [json.loads(Path(place, "release.json").read_bytes())["files"] for place in (first, built.json["folder"])]
    assert files[0] | {"README.md": None} == files[1] | {"README.md": None}
    assert [again.json["metrics"] for again in scored] == (
        [score["metrics"]] if (score := run.json["evaluate"]) else []
    )


@pytest.mark.parametrize("names", [["cat", "<b>d|og", "鳥"], ["plain", "red"]], ids=["single-label", "binary"])
def test_classes_results_confusions_and_hyperparameters(names, release, command):
    outputs = saved(1 if len(names) == 2 else 3)
    answers = outputs.argmax(1) if len(names) == 3 else (outputs[:, 0] >= 0).astype(int)
    truths = with_mistakes(answers, len(names))
    run = release(names, "--dataset", shapes.in_folders("val", ENCODED, [names[n] for n in truths]))
    card, shown = cards.of(run), [name.replace("<b>", "&lt;b&gt;") for name in names]

    matrix = metrics.confusion_matrix(truths, answers)
    assert cards.table(card, "True class") == [[shown[n], *map(str, row)] for n, row in enumerate(matrix)]
    precision, recall, _, sizes = metrics.precision_recall_fscore_support(truths, answers, average=None)
    assert [[*row[:4], *row[5:]] for row in cards.table(card, "Number")] == [
        [str(n), name, str(sizes[n]), f"{recall[n]:.1%}", f"{precision[n]:.1%}", shown[n - 1]]
        for n, name in enumerate(shown)
    ]
    assert cards.table(card, "Hyperparameter") == [["Optimiser", "adamw"], ["Learning rate", "0.003"]]
    assert not re.search(r"the \W*raw\W* ones|\b1 classes|/home/jo|hf_jo", card)
    assert "those that were saved at epoch 4" in card
    assert_commands_repeat(run, command)


def test_many_classes_are_folded_and_their_confusions_drawn(release):
    names, answers = [f"class {n}" for n in range(35)], saved(35).argmax(1)
    run = release(names, "--dataset", shapes.in_folders("val", ENCODED, [names[n] for n in with_mistakes(answers, 35)]))
    classes = cards.sections(card := cards.of(run))["Classes"]
    assert [row[1] for row in cards.table(card, "Number")] == names
    assert classes.index("<details>") < classes.index("class 34") < classes.index("</details>")
    assert ("](confusion.png)" in classes, Path(run.json["folder"], "confusion.png").is_file()) == (True, True)
    assert cards.table(cards.of(release(names)), "Number") == [[str(n), name] for n, name in enumerate(names)]


def test_each_label_of_a_tagger_has_its_confusions(release, command):
    given = saved(3) >= 0
    shapes.in_table(".", ENCODED, TRUTHS)
    run = release(shapes.COLOURS, "--dataset", "val.csv")
    assert cards.table(cards.of(run), "Number") == [
        [str(n), shapes.COLOURS[n], str(found), str(missed), str(wrongly)]
        for n, ((_, wrongly), (missed, found)) in enumerate(metrics.multilabel_confusion_matrix(TRUTHS, given))
    ]
    assert_commands_repeat(run, command)


def test_a_backbone_gives_its_embeddings_size_and_no_class_of_the_dataset(release, command):
    outputs = saved(0)
    run = release(None, "--dataset", shapes.in_folders("val", ENCODED, [f"secret{n}" for n in TRUTHS[:, 0]]))
    card = cards.of(run)
    assert dict(cards.table(card, "At a glance"))["Embedding"].startswith(f"{outputs.shape[1]} values")
    assert ("secret" in card, "Classes" in cards.sections(card)) == (False, False)
    assert_commands_repeat(run, command)


OTHER = "card: {license: other, license_name: acme-1.0, license_link: 'https://example.org/terms?a=1&b=2'}\n"


def test_the_commands_run_for_a_run_with_class_folders_and_another_licence(cli, command):
    saved(3, "pets/checkpoint-4.pth.tar")
    for split in ("train", "val"):
        shapes.in_folders(f"folders/{split}", ENCODED[:12] if split == "val" else ENCODED[12:24], shapes.COLOURS * 4)
    Path("recipe.yaml").write_text(shades.RECIPE + OTHER)
    run = cli("pets", "--config", "recipe.yaml", "--dataset", "folders", "--labels", "folders/train", "--harder-photos")
    Path("recipe.yaml").unlink()
    assert ("--labels folders/train" in cards.of(run), cards.metadata(cards.of(run))["license"]) == (True, "other")
    assert_commands_repeat(run, command)


def test_the_command_of_an_ncnn_card_runs(cli, command):
    ncnn_files.upscaler(Path("up.param"))
    Path("recipe.yaml").write_text(OTHER + "configure.mean: [0.5]")
    run = cli("up.param", "--config", "recipe.yaml")
    titles = ["", "Use it", "Files", "Training", "Limits", "How this release was checked"]
    assert list(cards.sections(cards.of(run))) == titles
    assert_commands_repeat(run, command)


def test_a_pushed_card_scores_its_repo(release, command, hub, token):
    folder = shapes.in_folders("val", ENCODED, [shapes.COLOURS[n] for n in saved(3).argmax(1)])
    built = release(shapes.COLOURS, "--dataset", folder, "--dry-run")
    command("push", built.json["folder"], "--repo", "team/colours")
    _, scored = cards.run_commands(hub.repos["team/colours"].files["README.md"].decode(), command)
    assert (scored.json["model"], scored.json["top1"]) == ("team/colours", 100)


def test_the_plot_shows_precision_and_recall_at_each_threshold():
    random = np.random.default_rng(0)
    truths, weights, same = random.integers(0, 2, 300), random.uniform(1, 5, 300), np.ones(300, int)
    answers = np.zeros(300, [("outputs", np.float32, (1,))])
    answers["outputs"][:, 0] = random.normal(2 * truths - 1)
    outcomes = Outcomes(answers, truths, truths, same, weights, same, all_classes=True)
    curves = thresholds.curves(tasks.of(Labels(outputs=1, names=("red",))), outcomes)
    for index in (0, 20, 50, 80):
        given = 1 / (1 + np.exp(-answers["outputs"][:, 0])) >= curves.thresholds[index]
        wanted = [
            score(truths, given, sample_weight=weights) for score in (metrics.precision_score, metrics.recall_score)
        ]
        assert [line[index] / 100 for line in curves.lines.values()] == pytest.approx(wanted)
    assert np.isnan(next(iter(curves.lines.values()))[-1])  # No photo is so sure.
