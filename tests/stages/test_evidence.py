"""A user's release is held to chance and to its log, and an assumption needs evidence before a push."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file, save_file

from pipeline.release.card_text import escape
from tests.support import micro, shades
from tests.support.loopback import USER
from tests.support.ncnn_files import classifier, upscaler

ARCH = ("--arch", "test_resnet")
SCORED = ("--dataset", "shades/val", "--min-images", 10)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = shades.write(tmp_path_factory.mktemp("shades"))
    torch.manual_seed(0)
    return root, shades.train(
        timm.create_model("test_resnet", num_classes=3), shades.dataset(root / "train")
    ).state_dict()


@pytest.fixture
def files(hub, trained):
    shutil.copytree(trained[0], "shades")
    save_file(trained[1], "shades.safetensors")
    Path("names.txt").write_text("\n".join(shades.NAMES))
    Path("right.yaml").write_text(shades.RECIPE)
    return "shades.safetensors", *ARCH, "--labels", "names.txt"


def test_names_in_another_order_fail_and_the_right_order_is_named(files, cli, token, hub):
    for order in (["dusk", "noon", "Night"], ["noon", "dusk", "Night"]):
        Path("names.txt").write_text("\n".join(order))
        run = cli(*files, "--config", "right.yaml", *SCORED)
        assert (run.status, run.json["folder"], hub.writes) == (1, None, [])
        assert "no better than chance" in run.json["error"]["cause"]
        assert "Give --labels in this order: 'Night', 'dusk', 'noon'" in run.json["error"]["remedy"]


def test_another_mean_fails_and_the_printed_recipe_lines_mend_it(files, cli):
    wrong = yaml.safe_load(shades.RECIPE)["configure"] | {"mean": [0.0] * 3, "std": [0.25] * 3}
    Path("wrong.yaml").write_text(json.dumps({"configure": wrong}))
    run = cli(*files, "--config", "wrong.yaml", *SCORED)
    assert (run.status, "preprocessing is most likely wrong" in run.json["error"]["remedy"]) == (1, True)
    lines = yaml.safe_load(
        "".join(line for line in run.json["error"]["remedy"].splitlines(True) if line.startswith("  "))
    )
    assert lines == {"configure.mean": shades.MEAN, "configure.std": shades.STD}
    assert cli(*files, "--config", "right.yaml", *SCORED).json["evaluate"]["top1"] == 100


@pytest.mark.parametrize(("logged", "status"), [(100, 1), (70, 0)])
def test_a_score_below_the_logs_fails_unless_the_photos_are_harder(logged, status, files, cli, trained):
    for number in range(14):  # These now count as wrong.
        Path(f"shades/val/noon/{number}.png").rename(f"shades/val/dusk/moved{number}.png")
    Path("run").mkdir()
    Path("run/summary.csv").write_text(f"epoch,train_loss,eval_loss,eval_top1\n0,1.0,0.5,{logged}.0\n")
    torch.save({"epoch": 0, "version": 2, "state_dict": trained[1]}, "run/checkpoint-0.pth.tar")
    args = ("run", *files[1:], "--config", "right.yaml", "--metric", "eval_loss", *SCORED)
    run = cli(*args)
    assert (run.status, run.json["evaluate"]["top1_correct"]) == (status, 34)
    assert ("significantly below the 100% that the run's log" in run.stderr) == bool(status)
    excused = cli(*args, "--harder-photos")
    assert "--harder-photos" in Path(excused.json["folder"], "README.md").read_text()


def test_an_assumption_stops_a_push_until_the_printed_lines_state_it(files, cli, push, hub):
    refused, built = cli(*files), cli(*files, "--dry-run")
    assumed = {one["setting"]: one["evidence"] for one in built.json["assumptions"]}
    assert assumed == dict.fromkeys(f"configure.{key}" for key in (*yaml.safe_load(shades.RECIPE)["configure"], "task"))
    assert (refused.status, refused.json["verify"], push(folder=built.json["folder"]).status, hub.writes) == (
        1,
        None,
        1,
        [],
    )
    assert "nothing backs" in built.json["changes"]["refusal"]
    assert "3 classes, from 'Night' to 'noon'" in built.stderr
    assert f"| {escape('crop_pct')} | 0.95 | None |" in Path(built.json["folder"], "README.md").read_text()

    lines = [line for line in built.stderr.splitlines() if line.startswith("  configure.")]
    assert lines == [line for line in refused.json["error"]["remedy"].splitlines() if line.startswith("  ")]
    Path("stated.yaml").write_text("\n".join(lines))
    stated = cli(*files, "--config", "stated.yaml")
    assert (stated.json["assumptions"], stated.json["publish"]["repo"]) == ([], f"{USER}/shades")


def test_a_measured_score_backs_an_assumption_and_one_at_chance_does_not(files, cli, token, hub):
    Path("size.yaml").write_text("configure.input_size: 32")  # test_resnet's own mean is the right one.
    Path("wrong.txt").write_text("dusk\nnoon\nNight")
    args = (*files, "--config", "size.yaml", *SCORED)
    assert cli(*args, "--labels", "wrong.txt", "--harder-photos").status == 1
    run = cli(*args)
    assert {one["evidence"] for one in run.json["assumptions"]} == {"top-1 is 100.0% on 48 photos"}
    assert (
        json.loads(hub.repos[f"{USER}/shades"].files["release.json"])["source"]["assumptions"]
        == run.json["assumptions"]
    )


def test_an_ncnn_models_pixels_and_size_are_assumptions(cli, token, tmp_path):
    def assumed(path, recipe=""):
        Path("r.yaml").write_text(recipe)
        run = cli(path, "--config", "r.yaml", "--dry-run")
        assert cli(path, "--config", "r.yaml").status == bool(run.json["assumptions"])
        return [one["setting"].removeprefix("configure.") for one in run.json["assumptions"]]

    three = classifier(tmp_path / "three.param")
    assert assumed(upscaler(tmp_path / "up.param")[0]) == ["mean", "std"]
    assert assumed(three, "configure: {mean: [0]}") == ["input_shapes", "std"]
    assert assumed(three, "configure: {mean: [0], std: [1], input_size: 88}") == []


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize(
    ("value", "cause"), [(torch.nan, "not finite"), (torch.inf, "not finite"), (0, "constant output")]
)
def test_weights_that_are_no_model_are_refused_as_what_they_are(value, cause, as_folder, cli, micro_release):
    if as_folder:
        source, key = (shutil.copytree(micro_release, Path("mine")),), "classifier.weight"
        path, state = Path("mine/model.safetensors"), load_file(micro_release / "model.safetensors")
    else:
        source, key = ("mine.safetensors", "--arch", micro.BARE), "head.fc.weight"
        path, state = Path("mine.safetensors"), micro.randomised(micro.NAME).state_dict()
    save_file(state | {key: torch.full_like(state[key], value)}, path, {"format": "pt"})
    run = cli(*source, "--skip", "evaluate")
    assert (run.status, run.json["folder"]) == (2, None)
    assert cause in run.json["error"]["cause"]
