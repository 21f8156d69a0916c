import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants, snapshot_download

import pipeline
from tests.support import forging, micro, outside, photos

STORED = Path(__file__).parents[1] / "stored"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "checks"), [("format-1", ["score"]), ("format-1-ncnn", []), ("format-1-exports", ["ncnn", "onnx"])]
)
def test_a_stored_release_passes_as_a_folder_a_repo_and_a_snapshot(name, checks, verify, push, hub):
    assert push("--repo", "team/old", folder=shutil.copytree(STORED / name, Path(name))).status == 0
    snapshot = Path(snapshot_download("team/old"))
    assert (snapshot / "README.md").is_symlink()
    wanted = {check: check != "onnx" or outside.ON_3_14 or None for check in ["manifest", "files", "card", *checks]}
    for model in (name, snapshot, "team/old"):
        run = verify(model)
        assert (run.status, {name: check["ok"] for name, check in run.checks.items()}, run.notes) == (0, wanted, "")
        assert "no signature" in run.stderr
    assert (run.json["revision"], run.json["source"]) == (hub.repos["team/old"].head, None)


def test_a_repo_is_checked_at_the_commit_given_and_nothing_unlisted_is_downloaded(verify, hub, old, monkeypatch):
    repo = hub.add("them/model", contents(old))
    good = repo.head
    repo.commit(repo.files | {"model.safetensors": b"other weights", "big.zip": b"0" * 1000})
    run = verify("them/model")
    assert (run.status, run.failed, "big.zip" in run.notes) == (1, {"files": "changed: model.safetensors"}, True)
    assert verify("them/model", "--revision", good).status == 0
    assert not [path for method, path in hub.requests if "big.zip" in path or method not in ("GET", "HEAD")]

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert verify("them/model").failed == run.failed


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "preprocessor_config.json", "accuracy.png"])
def test_a_changed_or_missing_file_fails(name, verify, old):
    (old / name).write_bytes((old / name).read_bytes()[::-1])
    with pytest.raises(pipeline.CheckError, match=r"is not what its release\.json describes, in: files") as caught:
        pipeline.verify(old)
    assert caught.value.result.release[1].detail == f"changed: {name}"
    (old / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in verify(old).failed["files"]
    (old / name).unlink()
    assert verify(old).failed == {"files": f"missing: {name}"}


@pytest.mark.parametrize("resealed", [False, True])
@pytest.mark.parametrize("name", ["adapter_config.json", "processor_config.json", "handler.py", "onnx/model_q4.onnx"])
def test_an_added_file_that_a_consumer_would_load_fails(name, resealed, verify, old):
    photos.write(old, {name: b"{}"})
    if resealed:
        forging.reseal(old)
    assert verify(old).failed["files"].startswith(f"added: {name} (")


def test_other_added_files_are_reported(verify, old):
    photos.write(old, dict.fromkeys(["LICENSE", "pytorch_model.bin", ".gitattributes", ".git/HEAD", "a\x1b[2J"], b""))
    run = verify(old)
    assert (run.status, run.notes.splitlines()) == (
        0,
        [
            "added weights or code, which load only on request and were not checked: pytorch_model.bin",
            "added, and no part of the model: LICENSE, a?[2J",
        ],
    )


def test_a_file_cannot_hide_by_leaving_the_list(verify, old):
    forging.reseal(old, lambda document: document["files"].pop("model.safetensors"))
    assert verify(old).failed["files"].startswith("added: model.safetensors")


def test_an_edited_record_and_one_of_failed_checks_fail(verify, old):
    forging.replace(old / "release.json", '"device": "cpu"', '"device": "cuda"')
    assert list(verify(old).failed) == ["manifest"]
    forging.reseal(old)
    assert verify(old).status == 0
    forging.reseal(old, lambda document: document["verify"]["checks"][0].update(ok=False))
    assert "failed its checks" in verify(old).failed["manifest"]


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda d: d["files"].update({"../secret": {"sha256": "", "size": 0}}), 1, "outside the release"),
        (lambda d: d.update(files=[]), 1, "damaged"),
        (lambda d: d.pop("source"), 1, "damaged"),
        (lambda d: d["evaluate"].update(top1=None), 1, "damaged"),
        (lambda d: d["evaluate"].update(top1=float("nan")), 1, "not in percent"),
        (lambda d: d["evaluate"].update(images=0), 1, "no photos"),
        (lambda d: d.update(card=3), 1, "in: card"),
        (lambda d: d.update(format_version=2), 2, "format 2"),
        (lambda d: d.update(versions={}, card={}), 2, "no release.json from hubship"),
    ],
)
def test_a_record_that_no_release_has_is_refused(change, status, cause, verify, old):
    forging.reseal(old, change)
    run = verify(old)
    assert (run.status, cause in run.json["error"]["cause"]) == (status, True)


def test_a_model_without_a_record_is_sent_to_its_source(verify, hub, old):
    (old / "release.json").unlink()
    hub.add("them/model", contents(old))
    for model in (old, "them/model", micro.NAME):
        run = verify(model)
        assert (run.status, run.json["error"]["remedy"].endswith(f"verify {model} --against SOURCE")) == (2, True)


@pytest.mark.parametrize("option", ["--arch", "--labels", "--source-revision", "--revision"])
def test_an_option_that_would_do_nothing_is_refused(option, verify, old):
    run = verify(old, option, "x")
    assert (run.status, option in run.stderr) == (2, True)


def test_a_release_without_exports_is_checked_without_torch(old):
    code = "import json, sys, pipeline; print(json.dumps([pipeline.verify('old').ok, 'torch' in sys.modules]))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == [True, False]
