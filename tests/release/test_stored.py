"""What users stored opens whole. The files in `stored/` are as they were first written: never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import pipeline
from pipeline import recipe
from tests.support import cards, micro, outside
from tests.support.documents import holds

STORED = Path(__file__).with_name("stored")


def contents(path):
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def test_a_recipe_keeps_every_value():
    path = STORED / "format-1-recipe.yaml"
    assert holds(recipe.load([path], {}).model_dump(mode="json"), yaml.safe_load(path.read_text()))


@pytest.mark.parametrize("name", ["format-1", "format-1-exports", "format-1-ncnn"])
def test_a_folder_is_pushed_whole_and_its_recipe_is_read(name, push, hub):
    folder = shutil.copytree(STORED / name, Path(name))
    document = json.loads((folder / "release.json").read_bytes())
    pushed = push("--repo", "team/old", folder=folder).json
    assert all(holds(pushed[key], document.get(key)) for key in ("format", "verify", "export", "gate"))
    assert pushed["blend"] == document["source"].get("blend")
    files, stored = hub.repos["team/old"].files, contents(folder)
    assert {name for name in stored if files[name] != stored[name]} == {"README.md", "release.json"}
    assert b'"team/old"' in files["README.md"]
    assert b"holds this folder" not in files["README.md"]
    Path("stored.yaml").write_text(json.dumps(document["recipe"]))
    assert holds(recipe.load([Path("stored.yaml")], {}).model_dump(mode="json"), document["recipe"])
    if name != "format-1":  # whose weights are a stand-in
        if outside.ON_3_14 or name != "format-1-exports":  # whose card has a snippet for ONNX Runtime
            assert cards.run_snippets(files["README.md"].decode())
        assert pipeline.run(folder, skip=["evaluate"], dry_run=True).ok


@pytest.mark.parametrize("repo", ["team/old", "team/"])
def test_an_old_release_is_replaced_here_and_on_the_hub(repo, cli, push):
    folder = shutil.copytree(STORED / "format-1", Path("releases", micro.NAME))
    assert push("--repo", repo, folder=folder).json["evaluate"]["top1_correct"] == 6
    run = cli(micro.NAME, "--skip", "evaluate", "--repo", repo)
    assert run.json["changes"]["removed"] == ["accuracy.png", "predictions.csv"]


def test_a_blend_keeps_its_parents(hub):
    blend = pipeline.run(STORED / "format-1-blend" / "mix.param", dry_run=True).blend
    assert (blend.alpha, [parent.name for parent in blend.parents]) == (0.25, ["a.param", "b.param"])
