"""`run model.param`."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.support import cards, outside
from tests.support.loopback import USER
from tests.support.ncnn_files import UPSCALER, blob, classifier, save, upscaler

PIXELS = "configure: {mean: [0], std: [1]}"


def test_a_model_is_published_as_it_is_and_its_snippet_works_without_torch(hub, token, tmp_path):
    path, _ = upscaler(tmp_path / "data.ncnn.param")  # its release is named like its input
    Path("pixels.yaml").write_text(PIXELS)
    script = "import sys, pipeline; pipeline.run(sys.argv[1], license='mit', config='pixels.yaml');"
    script += "assert 'torch' not in sys.modules"
    outside.python("-c", script, path)
    files = hub.repos[f"{USER}/data"].files
    assert (files["model.param"], files["model.bin"]) == (path.read_bytes(), path.with_suffix(".bin").read_bytes())
    assert list(json.loads(files["release.json"])["source"]["files"]) == ["data.ncnn.param", "data.ncnn.bin"]
    assert b"library_name: ncnn" in files["README.md"]
    (scope,) = cards.run_snippets(files["README.md"].decode())
    np.testing.assert_array_equal(scope["outputs"]["output"], pipeline.read_ncnn(path).run(scope["inputs"])["output"])

    assert pipeline.push("releases/data", repo="team/copy").format == "ncnn"
    assert b'repo = "team/copy"' in hub.repos["team/copy"].files["README.md"]
    again = pipeline.run("releases/data", out="again", dry_run=True, ray="local" if outside.ON_3_14 else None)
    assert json.loads((again.folder / "release.json").read_text())["license"]["id"] == "mit"


def test_other_peoples_weights_are_not_replaced(hub, token, cli, tmp_path):
    hub.add(f"{USER}/up", {"theirs.bin": b"weights"})
    Path("pixels.yaml").write_text(PIXELS)
    run = cli(upscaler(tmp_path / "up.param")[0], "--config", "pixels.yaml")
    assert run.status == 1
    assert "theirs.bin" in run.stderr


def test_a_recipe_and_labels_reach_the_snippet(cli, tmp_path, capsys):
    Path("names.txt").write_text("low\nmiddle\nhigh\n")
    Path("r.yaml").write_text("configure:\n  input_size: 88\n  mean: [0]\n  std: [0.5]\n")
    run = cli(classifier(tmp_path / "three.param"), "--labels", "names.txt", "--config", "r.yaml", "--out", ".")
    (scope,) = cards.run_snippets(Path(run.json["folder"], "README.md").read_text())
    assert scope["inputs"]["data"].shape == (1, 88, 88)
    assert 1 < scope["inputs"]["data"].max() <= 2
    assert capsys.readouterr().out.endswith("high\n")


def test_names_from_the_file_stay_text(cli, tmp_path):
    name = '<b>"|*\\😀'
    run = cli(upscaler(tmp_path / "m.param", text=UPSCALER.replace("output", name))[0], "--out", ".")
    card = Path(run.json["folder"], "README.md").read_text()
    assert list(cards.run_snippets(card)[0]["outputs"]) == [name]
    assert '| Output \\<b\\>"\\|\\*\\\\😀 |' in card


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("configure.input_size: 60", "fc takes 25 channels or features, and gets (1, 3, 3)"),
        ("configure.input_shapes: {data: [3, 80, 80]}", "gets (3, 5, 5)"),
        ("configure.input_shapes: {7: [1]}", "has no input 7"),
        ("configure.input_shapes: {data: [1, 99999, 99999]}", "over 67,108,864 values"),
        ("configure.labels: imagenet-1k", "has 3 outputs"),
        (f"export.formats: {outside.EXPORTS[0]}", "released as it is"),
    ],
)
def test_settings_that_do_not_fit_are_refused(recipe, message, cli, tmp_path):
    Path("r.yaml").write_text(recipe)
    run = cli(classifier(tmp_path / "c.param"), "--config", "r.yaml")
    assert run.status == 2
    assert message in run.stderr


def test_weights_that_are_no_numbers_fail_the_check(cli, tmp_path):
    text = "7767517\n2 2\nInput in 0 1 x\nInnerProduct fc 1 1 x y 0=1 2=2\n"
    run = cli(save(tmp_path / "m.param", text, blob([1, np.nan], "fp32")))
    assert (run.status, [check["ok"] for check in run.json["verify"]["checks"]]) == (1, [False, False])
    assert not Path("releases/m").exists()


def test_a_changed_bin_is_not_taken_from_the_cache(cli, tmp_path):
    for seed in (0, 1):
        path, _ = upscaler(tmp_path / "up.param", seed)
        assert Path(cli(path).json["folder"], "model.bin").read_bytes() == path.with_suffix(".bin").read_bytes()


@outside.needs_photos
def test_every_real_model_is_released_with_a_snippet_that_works(hub):
    results = list(pipeline.run_all(sorted(outside.PHOTOS.parent.glob("ncnn/*.param")), out="."))
    assert [result.ok for result in results] == [True] * 8
    for result in results:
        (scope,) = cards.run_snippets((result.folder / "README.md").read_text())
        assert all(np.isfinite(array).all() for array in scope["outputs"].values())
