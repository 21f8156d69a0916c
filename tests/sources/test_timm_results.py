"""timm's published results: the data, its script, the gate's default and the card's comparison."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import timm

from pipeline.sources import timm_results
from pipeline.sources.records import Origin
from tests.support import cards, micro, photos
from tests.support.outside import ROOT

HEADER = "model,img_size,top1,top5,param_count,crop_pct,interpolation\n"
TABLE = f"""{HEADER}{micro.NAME},96,97.5,99.5,0.2,0.9,bicubic
{micro.NAME},64,95.04,99,0.2,0.9,bicubic
{micro.MORE[0]},64,60,80,0.2,0.9,bicubic
swin_huge.x_in1k,64,98,99.9,"1,200.5",0.9,bicubic
swin_huge.y_in1k,64,97,99.9,"1,200.5",0.9,bicubic
swinv2_micro.x_in1k,64,70,90,0.2,0.9,bicubic
"""


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """timm's results, as if they listed the micro model."""
    (folder := tmp_path / "results").mkdir()
    (folder / "results-imagenet.csv").write_text(TABLE)
    (folder / "source.json").write_bytes((timm_results.FOLDER / "source.json").read_bytes())
    monkeypatch.setattr(timm_results, "FOLDER", folder)
    timm_results._rows.cache_clear()
    yield
    timm_results._rows.cache_clear()


@pytest.fixture
def val(hub, labelled):
    images, synsets = labelled
    return photos.write(Path("val"), {f"{synsets[n]}/ILSVRC2012_val_{n:08}.JPEG": images[n] for n in range(12)})


def test_the_shipped_figure_is_that_of_the_input_size():
    resnet = Origin(id="resnet18.a1_in1k", is_tag=True)
    rows = [timm_results.at_size(resnet, (3, side, side)) for side in (224, 288, 256)]
    # timm's own card for the tag has these, from an earlier run.
    assert [row and row.top1 for row in rows] == [pytest.approx(71.49, abs=0.05), pytest.approx(73.16, abs=0.05), None]
    assert timm_results.at_size(Origin(id="resnet18.a1_in1k"), (3, 224, 224)) is None  # a folder of that name


def test_nearly_every_shipped_tag_is_timms_and_has_a_figure_at_its_own_size():
    with (timm_results.FOLDER / "results-imagenet.csv").open(newline="") as stream:
        tags = {row["model"] for row in csv.DictReader(stream)}
    known = tags & set(timm.list_pretrained())
    sizes = {tag: timm.get_pretrained_cfg(tag).input_size for tag in known}
    found = [tag for tag in known if timm_results.at_size(Origin(id=tag, is_tag=True), sizes[tag])]
    assert len(found) > 0.98 * len(tags) > 1000


def test_the_published_figure_is_the_gates_default(listed, cli, evaluate, val):
    for run in (cli(micro.NAME, "--dataset", val), evaluate(val, model=micro.NAME)):
        assert (run.status, run.json["gate"]["expected"], "timm publishes" in run.stderr) == (1, 95.04, True)
    assert not Path("releases").exists()
    given = cli(micro.NAME, "--dataset", val, "--expect-top1", 55)
    assert (given.status, given.json["gate"]["expected"]) == (0, 55)


def test_it_does_not_hold_for_a_changed_model_or_a_folder(listed, cli, evaluate, val):
    Path("crop.yaml").write_text("configure.crop_pct: 0.91")
    changed = cli(micro.NAME, "--dataset", val, "--config", "crop.yaml")
    assert (changed.json["gate"], "by timm" in cards.of(changed)) == (None, False)
    assert evaluate(val).json["gate"] is None


def test_the_card_names_both_figures_and_compares_relatives(listed, cli, photo_folder, claims_ten):
    run = cli(micro.NAME, "--dataset", photo_folder, "--config", claims_ten)
    card = cards.of(run)
    assert cards.table(card, "At a glance")[1:3] == [
        ["Top-1 accuracy, published", "95.0% on ImageNet-1k validation, by timm"],
        ["Top-1 accuracy, measured here", "50.0% on 12 photos of photos (local folder)"],
    ]
    assert [row[1:] for row in cards.table(card, "Published by timm")] == [["95.0%", "99.0%"], ["97.5%", "99.5%"]]
    assert [row[0] for row in cards.table(card, "Model")] == ["swin_huge.x_in1k", "This model", micro.MORE[0]]
    assert "cannot be compared" in card
    assert json.loads((timm_results.FOLDER / "source.json").read_bytes())["commit"] in card
    assert "](relatives.png)" in card
    assert Path(run.json["folder"], "relatives.png").read_bytes().startswith(b"\x89PNG")
    (results,) = cards.metadata(card)["model-index"][0]["results"]
    assert [claim["value"] for claim in results["metrics"]] == list(run.json["evaluate"]["metrics"].values())

    unscored = cards.of(cli(micro.NAME, "--skip", "evaluate"))
    assert ("95.0%" in unscored, "no accuracy of its own" in unscored, "model-index" in unscored) == (True, True, False)


def test_a_repo_that_ignores_the_plot_is_refused_before_the_work(listed, cli, hub, token):
    hub.add("team/swin", {".gitignore": b"relatives.png"})
    run = cli(micro.NAME, "--skip", "evaluate", "--repo", "team/swin")
    assert (run.status, "relatives.png" in run.stderr, run.json["verify"]) == (1, True, None)


def test_the_script_copies_the_table_with_its_licence_and_commit(tmp_path):
    def commit_and_refresh(table):
        photos.write(tmp_path / "timm", {"results/results-imagenet.csv": table.encode(), "LICENSE": b"Apache License"})
        for words in ("init -q", "add .", "commit -qm results"):
            subprocess.run([*git, *words.split()], check=True)
        script = [sys.executable, ROOT / "scripts" / "refresh_timm_results.py", "--out", tmp_path / "out"]
        return subprocess.run([*script, "--clone-from", (tmp_path / "timm").as_uri()], capture_output=True).returncode

    git = ["git", "-C", tmp_path / "timm", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    assert commit_and_refresh(TABLE) == 0
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert commit_and_refresh("model,accuracy\n") == 1
    assert (tmp_path / "out" / "results-imagenet.csv").read_text() == TABLE
    assert json.loads((tmp_path / "out" / "source.json").read_bytes())["commit"] == commit
    assert {path.name for path in (tmp_path / "out").iterdir()} == {path.name for path in timm_results.FOLDER.iterdir()}
