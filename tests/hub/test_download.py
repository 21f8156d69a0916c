import json
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import save

from tests.support import micro
from tests.support.loopback import RefusalError, sha256

SOURCE = f"timm/{micro.NAME}"
QUICK = (micro.NAME, "--skip", "evaluate")


def new_weights(hub, seed):
    weights = save(micro.randomised(micro.NAME, seed).state_dict())
    return hub.repos[SOURCE].commit({"model.safetensors": weights}), weights


def source_hash(run):
    manifest = json.loads((Path(run.json["folder"]) / "release.json").read_text())
    return manifest["source"]["files"]["model.safetensors"]["sha256"]


def test_the_source_is_followed_unless_it_is_pinned(cli, hub):
    first = cli(*QUICK)
    old = source_hash(first)
    commit, weights = new_weights(hub, 1)
    second = cli(*QUICK)
    assert (second.json["revision"], source_hash(second)) == (commit, sha256(weights))
    assert source_hash(cli(*QUICK, "--revision", first.json["revision"])) == old != sha256(weights)
    assert cli(*QUICK, "--revision", "v9").status == 2


@pytest.mark.parametrize("refused", ["/api/models/timm/", "model.safetensors", "README.md"])
def test_a_refused_download_says_that_it_was_refused(refused, cli, hub):
    def refuse(method, path):
        if refused in path:
            raise RefusalError(403)

    hub.repos[SOURCE].commit(hub.repos[SOURCE].files)
    hub.before = refuse
    run = cli(*QUICK)
    assert run.status == 3
    assert "the Hub refused (HTTP 403" in run.stderr
    assert SOURCE in run.stderr


def test_offline_uses_the_last_commit_or_says_that_it_is_offline(cli, hub, empty_cache, monkeypatch):
    commit, _ = new_weights(hub, 2)
    cli(*QUICK, "--until", "fetch")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert cli(*QUICK, "--refresh").json["revision"] == commit
    run = cli("swin_small_patch4_window7_224")
    assert run.status == 3
    assert "HF_HUB_OFFLINE is set" in run.json["error"]["cause"]


def test_while_the_hub_is_down_the_last_commit_is_used_and_that_is_said(cli, hub):
    def fail(method, path):
        raise RefusalError(503)

    commit, _ = new_weights(hub, 4)
    cli(*QUICK)
    hub.before = fail
    run = cli(*QUICK)
    assert (run.status, f"Going on with commit {commit}" in run.stderr) == (0, True)


def test_a_damaged_download_is_fetched_again_and_never_released(cli, hub):
    commit, weights = new_weights(hub, 3)
    damaged = weights[:-1] + bytes([weights[-1] ^ 1])
    hub.serve = lambda path, content: damaged
    assert "arrived damaged twice" in cli(*QUICK).stderr
    assert Path(hf_hub_download(SOURCE, "model.safetensors", revision=commit)).read_bytes() == damaged

    hub.serve = lambda path, content: content
    assert source_hash(cli(*QUICK)) == sha256(weights)
