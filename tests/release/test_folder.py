import errno
import json
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.core.files import File
from pipeline.release import folder
from tests.support import micro
from tests.support.loopback import sha256

QUICK = (micro.NAME, "--skip", "evaluate")
RELEASE = Path("releases") / micro.NAME


def contents(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def visible(path):
    return [entry.name for entry in Path(path).iterdir() if entry.suffix != ".lock"]


def test_release_json_hashes_every_file_and_names_nothing_local(cli, photo_folder, tmp_path):
    run = cli(micro.NAME, "--dataset", photo_folder, "--out", tmp_path / "private place")
    files = contents(run.json["folder"])
    assert not [name for name, content in files.items() if str(tmp_path.parent).encode() in content]
    manifest = json.loads(files.pop("release.json"))
    assert files.keys() == {
        "config.json",
        "model.safetensors",
        "preprocessor_config.json",
        "README.md",
        "predictions.csv",
        "accuracy.png",
    }
    assert manifest["files"] == {name: {"sha256": sha256(data), "size": len(data)} for name, data in files.items()}
    assert (manifest["format_version"], manifest["source"]["revision"]) == (1, "a" * 40)
    assert manifest["verify"] == run.json["verify"]
    assert {"hubship", "timm", "torch", "transformers"} <= manifest["versions"].keys()
    assert manifest["recipe"]["evaluate"]["dataset"] == "./photos"


def test_another_cache_and_place_give_the_same_bytes(cli, photo_folder, tmp_path, monkeypatch):
    first = contents(cli(micro.NAME, "--dataset", photo_folder).json["folder"])
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "other cache"))
    moved = shutil.copytree(photo_folder, tmp_path / "elsewhere" / "photos")
    assert contents(cli(micro.BARE, "--dataset", moved, "--out", "other").json["folder"]) == first


def test_a_folder_that_hubship_did_not_make_is_refused_before_any_work(cli):
    RELEASE.mkdir(parents=True)
    (RELEASE / "release.json").write_text('{"files": {}}')
    run = cli(*QUICK)
    assert (run.status, contents(RELEASE)) == (2, {"release.json": b'{"files": {}}'})
    assert "fetch" not in run.stderr


def test_an_out_that_is_a_file_is_refused(cli):
    Path("taken").write_text("")
    run = cli(*QUICK, "--out", "taken/below")
    assert run.status == 2
    assert "no writable folder" in run.stderr


def test_a_rebuild_repairs_the_folder_and_keeps_the_users_work_unpublished(cli, hub, token):
    good = contents(cli(*QUICK).json["folder"])
    (RELEASE / "model.safetensors").unlink()
    (RELEASE / "notes").mkdir()
    (RELEASE / "notes" / "a.txt").write_text("mine")
    for edit in ("one", "two"):
        (RELEASE / "README.md").write_text(edit)
        run = cli(*QUICK)
    kept = {"notes/a.txt": b"mine", "README.md.edited": b"one", "README.md.edited1": b"two"}
    assert contents(RELEASE) == good | kept
    assert "README.md.edited1" in run.stderr
    assert hub.repos[run.json["publish"]["repo"]].files.keys() == good.keys() | {".gitattributes"}


def test_a_full_disk_leaves_the_old_release_whole(cli, photo_folder, monkeypatch):
    cli(micro.NAME, "--dataset", photo_folder, "--until", "evaluate")
    before = contents(cli(*QUICK).json["folder"])

    def fill_up(source, target):
        target.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device", str(target))

    monkeypatch.setattr(folder, "copy_and_hash", fill_up)
    run = cli(micro.NAME, "--dataset", photo_folder)
    assert (run.status, contents(RELEASE), visible("releases")) == (2, before, [micro.NAME])
    assert "No space left" in run.stderr


def test_a_kill_between_the_renames_loses_nothing(cli):
    cli(*QUICK)
    (RELEASE / "notes.txt").write_text("mine")
    before = contents(RELEASE)
    RELEASE.rename(f"releases/.{micro.NAME}.old")
    cli(*QUICK)
    assert (contents(RELEASE), visible("releases")) == (before, [micro.NAME])


def test_a_file_changed_since_its_verification_is_not_released(tmp_path):
    (tmp_path / "weights").write_text("verified")
    verified = File.at(tmp_path / "weights")
    (tmp_path / "weights").write_text("replaced")
    with pytest.raises(pipeline.CheckError, match="changed after it was verified"):
        folder.write(tmp_path / "out" / "release", {"weights": verified})
    assert visible(tmp_path / "out") == []
