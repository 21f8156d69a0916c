"""A new target, task or source kind is one file and at most its template. Each test adds one to a copy of hubship."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pipeline.release import card_text
from tests.support import cards, micro, outside, photos, variants

EXTENSIONS = Path(__file__).with_name("support") / "extensions"


@pytest.fixture
def extended(hub, tmp_path):
    """Copies hubship, adds files to its folders, and returns a function that runs Python with that copy."""

    def add(*paths):
        copy = tmp_path / "copy"
        for folder in ("pipeline", "configs", "model_cards"):
            shutil.copytree(outside.ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
        for path in paths:
            shutil.copyfile(EXTENSIONS / Path(path).name, copy / path)
        return lambda *args: json.loads(
            outside.python("-m", "pipeline", *args, "--json", cwd=tmp_path, PYTHONPATH=str(copy)).stdout
        )

    return add


def test_a_new_target_is_written_checked_and_shown_on_the_card(extended, monkeypatch):
    hubship = extended("pipeline/targets/pt2.py", "model_cards/targets/pt2.md.j2")
    variants.saved(Path("model"), *variants.NATIVE["resnet basic"][1:])
    result = hubship("run", "model", "--export", "pt2", "--skip", "evaluate")
    assert [(one["format"], one["ok"], one["images"]) for one in result["export"]] == [("pt2", True, 4)]
    folder = Path(result["folder"])
    assert "pt2/model.pt2" in json.loads((folder / "release.json").read_bytes())["files"]

    monkeypatch.chdir(folder.parent)
    _, in_transformers, *_, exported = cards.run_snippets((folder / "README.md").read_text())
    np.testing.assert_allclose(exported["output"], in_transformers["logits"][0], atol=2e-5)


def test_a_new_task_gets_its_own_metric_and_its_own_words_on_the_card(extended):
    hubship = extended("pipeline/tasks/star_rating.py", "model_cards/tasks/star-rating.md.j2")
    names = [f"{count} stars" for count in ("no", "two", "three", "four", "five")]
    architecture, arguments = variants.NATIVE["resnet basic"][1:]
    variants.saved(Path("model"), architecture, arguments | {"num_classes": 5}, label_names=names)
    photos.write(Path("rated"), {f"{names[n % 5]}/{n}.jpg": photos.encoded(n) for n in range(10)})
    result = hubship("run", "model", "--dataset", "rated", "--min-images", 10, "--harder-photos")

    with Path(result["folder"], "predictions.csv").open(newline="") as stream:
        near = 10 * sum(abs(int(row["top1"]) - int(row["label"])) <= 1 for row in csv.DictReader(stream))
    assert result["evaluate"]["metrics"] == {"within_one": pytest.approx(near)}
    assert near > result["evaluate"]["top1"]
    card = card_text.split(Path(result["folder"], "README.md").read_bytes())
    (claimed,) = card.metadata["model-index"][0]["results"][0]["metrics"]
    assert (claimed["type"], claimed["value"]) == ("accuracy_within_one", pytest.approx(near))
    assert f"{near:.1f}% of the ratings are within one star." in card.lines
    assert card.lines[2].startswith("An image rater")


def test_a_new_source_kind_is_released_inspected_and_collected(extended):
    hubship = extended("pipeline/sources/kinds/npz.py")
    state = micro.randomised("resnet18", num_classes=0).state_dict()
    np.savez("backbone.npz", **state)

    result = hubship("run", "backbone.npz", "--format", "timm")
    released = load_file(Path(result["folder"], "model.safetensors"))
    assert (result["source"], released.keys()) == ("backbone", state.keys())
    assert all(torch.equal(released[key], tensor) for key, tensor in state.items())
    assert "those of the NumPy archive backbone.npz" in Path(result["folder"], "README.md").read_text()
    assert hubship("inspect", "backbone.npz")["kind"] == "npz"
    assert [file["name"] for file in hubship("collect", "backbone.npz", "--out", "kept")["files"]] == ["backbone.pth"]
