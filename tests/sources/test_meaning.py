"""A name means the same source in every command."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.support import micro


@pytest.fixture
def every_command(command, micro_release, photo_folder):
    """Returns the result of each command that takes a model's name."""
    return lambda name: [
        command("run", name, "--skip", "evaluate"),
        command("evaluate", name, "--dataset", photo_folder),
        command("verify", name, "--against", micro_release),
        command("verify", micro_release, "--against", name),
        command("blend", name, name, "--alpha", "0.5", "--out", "mix"),
    ]


@pytest.mark.parametrize("kind", ["model folder", "run", "file"])
def test_a_name_that_fits_both_a_path_and_a_timm_model_is_asked_about(kind, every_command, micro_release, micro_model):
    if kind == "model folder":
        shutil.copytree(micro_release, micro.BARE)
    else:
        path = Path(micro.BARE, "last.pth") if kind == "run" else Path(micro.BARE)
        path.parent.mkdir(exist_ok=True)
        torch.save(micro_model.state_dict(), path)
    for run in every_command(micro.BARE):
        assert run.status == 2
        assert f"./{micro.BARE} for the" in run.stderr
        assert f"timm/{micro.BARE} for timm's" in run.stderr


def test_either_spelling_settles_it(command, other_release, micro_release, photo_folder):
    shutil.copytree(other_release, micro.BARE)
    runs = [command("evaluate", f"{start}/{micro.BARE}", "--dataset", photo_folder) for start in (".", "timm")]
    assert [(run.status, run.json["revision"]) for run in runs] == [(0, None), (0, "a" * 40)]


def test_a_folder_that_holds_no_model_is_not_meant(every_command):
    def outcomes():
        return [(run.status, run.json.get("revision"), run.json.get("error")) for run in every_command(micro.BARE)]

    without = outcomes()
    Path(micro.BARE).mkdir()
    assert (outcomes(), without[:2]) == (without, [(0, "a" * 40, None)] * 2)


def test_a_runs_folder_is_the_weights_that_run_releases(command, micro_model, photo_folder):
    Path("exp").mkdir()
    for name, model in (("model_best", micro_model), ("last", micro.randomised(micro.NAME, 5))):
        torch.save({"state_dict": model.state_dict(), "arch": micro.BARE}, f"exp/{name}.pth")
    assert command("evaluate", "exp", "--dataset", photo_folder, "--labels", "imagenet-1k").json["top1_correct"] == 6
    assert command("verify", "exp", "--against", micro.NAME).json["checks"][0]["ok"]
