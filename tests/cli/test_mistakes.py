"""Ordinary mistakes and surroundings, across the commands."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

import pipeline
from pipeline.cli import main
from pipeline.commands import inspection
from pipeline.release import folder
from tests.support import micro, ncnn_files, outside


def test_a_ctrl_c_that_a_library_swallows_still_stops_the_push(hub, token, monkeypatch):
    def write(*args, real=folder.write):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return real(*args)

    monkeypatch.setattr(folder, "write", write)
    assert CliRunner().invoke(main, ["run", micro.NAME, "--skip", "evaluate"]).exit_code == 130
    assert hub.writes == []


def test_every_command_ends_with_130_on_ctrl_c(monkeypatch):
    monkeypatch.setattr(inspection, "inspect", lambda path: signal.raise_signal(signal.SIGINT))
    assert CliRunner().invoke(main, ["inspect", "x"]).exit_code == 130


def test_spaces_and_accents_in_every_path(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "mémoire cachée"))
    (place := tmp_path / "mes modèles").mkdir()
    a, b = (ncnn_files.upscaler(place / f"{name} à.param", seed)[0] for seed, name in enumerate("ab"))
    assert command("blend", a, b, "--alpha", 0.5, "--out", place / "mêlé à.param").status == 0
    assert command("run", place / "mêlé à.param", "--out", place).json["folder"] == str(place / "mele-a")
    formats = ",".join(outside.EXPORTS)
    assert command("run", micro.NAME, "--export", formats, "--skip", "evaluate", "--out", place).status == 0


def test_a_path_in_another_encoding_is_named():
    done = CliRunner().invoke(main, ["run", "caf\udce9.param", "--json"])
    assert (done.exit_code, "not valid in this system's encoding" in done.stderr) == (2, True)


def test_offline_a_repo_that_was_downloaded_is_audited(hub, micro_release, command, monkeypatch):
    hub.add("others/swin", {path.name: path.read_bytes() for path in micro_release.iterdir()})
    args = ("verify", "others/swin", "--against", micro.NAME, "--refresh")
    assert command(*args).status == 0
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert (command(*args).status, hub.requests) == (0, [])


@pytest.mark.skipif(sys.platform == "win32", reason="no such names there")
def test_a_file_s_name_cannot_leave_the_card_s_code_block(hub, tmp_path):
    path, _ = ncnn_files.upscaler(tmp_path / "a\n```\n<script>.param")
    card = (pipeline.run(path).folder / "README.md").read_text()
    assert card.splitlines().count("```") == 2
    assert "<script>" not in "".join(card.split("```sh")[0])


def test_commands_that_need_no_model_start_without_torch(tmp_path):
    ncnn_files.upscaler(tmp_path / "m.param")
    Path(tmp_path, "summary.csv").write_text("epoch,train_loss,eval_top1\n0,1.5,20.5\n")
    Path(tmp_path, "r.yaml").write_text("source: resnet18\n")
    script = (
        "import sys; from pipeline.cli import main\n"
        "for line in sys.argv[1:]: main(line.split(), standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    lines = ["--help", "schema", "cache", "matrix r.yaml", "inspect summary.csv", "inspect m.param"]
    lines += ["curves summary.csv --out c.png", f"collect . --logs-only --out {os.pardir}/{tmp_path.name}-kept"]
    outside.python("-c", script, *lines, cwd=tmp_path)
