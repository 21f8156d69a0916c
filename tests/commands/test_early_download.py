"""A catalogue downloads the next model while it works on this one."""

import subprocess
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants

import pipeline
from pipeline.checks import suite
from pipeline.commands import early_download
from tests.support import micro
from tests.support.loopback import READ_TOKEN, RefusalError

NEXT, WEIGHTS = micro.MORE[0], "model.safetensors"
PATIENCE = 120  # seconds after which an event is taken never to come


@pytest.fixture
def children(hub, micro_model, empty_cache, tmp_path, monkeypatch):
    """The processes that were started for early downloads. Both caches are empty."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    micro.serve(hub, NEXT, micro_model, sha="1" * 40)
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, command, *args, **options):
            super().__init__(command, *args, **options)
            if early_download.__name__ in command:
                started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    return started


@pytest.fixture
def while_verifying(monkeypatch):
    """Calls a function in the middle of the first model's work, and returns a list that gets its result."""

    def arrange(function):
        results = []

        def run(subject, real=suite.run):
            if not results:
                results.append(function())
            return real(subject)

        monkeypatch.setattr(suite, "run", run)
        return results

    return arrange


def downloads(hub):
    return [path for method, path in hub.requests if method == "GET" and NEXT in path and path.endswith(WEIGHTS)]


def test_the_next_model_arrives_during_this_one_and_a_rerun_starts_nothing(
    cli, hub, children, while_verifying, monkeypatch
):
    repo = hub.repos[f"timm/{NEXT}"]
    repo.private, repo.tags["old"] = True, repo.head
    repo.commit({WEIGHTS: b"a later commit"})
    monkeypatch.setenv("PIPELINE_READ_TOKEN", READ_TOKEN)
    Path("next.yaml").write_text(f"source: {NEXT}\nfetch.revision: old")
    early = while_verifying(lambda: (children[0].wait(PATIENCE), downloads(hub)))

    assert cli(micro.NAME, "next.yaml", "--skip", "evaluate").status == 0
    assert early == [(0, [f"/timm/{NEXT}/resolve/{'1' * 40}/{WEIGHTS}"])]
    assert cli(micro.NAME, "next.yaml", "--skip", "evaluate").status == 0
    assert (len(downloads(hub)), len(children)) == (1, 1)


@pytest.mark.slow
def test_a_failed_download_is_silent_and_left_to_its_job(cli, hub, children, while_verifying, capfd):
    def refuse_the_child(method, path):
        if method == "GET" and NEXT in path and path.endswith(WEIGHTS) and not early:
            raise RefusalError(403, message="not now")

    early = while_verifying(lambda: children[0].wait(PATIENCE))
    hub.before = refuse_the_child
    run = cli(micro.NAME, NEXT, "--skip", "evaluate", "--until", "verify")
    assert (early, run.status, len(run.lines)) == ([1], 0, 2)
    assert len(downloads(hub)) > 1
    assert "not now" not in run.stderr + "".join(capfd.readouterr())


def test_nothing_is_downloaded_for_a_job_that_is_refused(cli, hub, children, while_verifying):
    Path("next.yaml").write_text(f"source: {NEXT}\nconfigure.labels: absent.txt")
    early = while_verifying(lambda: children[0].wait(PATIENCE))
    run = cli(micro.NAME, "next.yaml", "--skip", "evaluate", "--until", "verify")
    assert (early, [line["ok"] for line in run.lines]) == ([1], [True, False])
    assert [path for _, path in hub.requests if NEXT in path] == []


def test_ctrl_c_ends_a_stalled_download_and_leaves_no_partial_file(hub, children, while_verifying):
    stalled, may_answer = threading.Event(), threading.Event()

    def stall(method, path):
        if method == "GET" and NEXT in path and path.endswith(WEIGHTS):
            stalled.set()
            may_answer.wait(PATIENCE)

    def partial_files():
        return list(Path(constants.HF_HUB_CACHE).rglob("*.incomplete"))

    def interrupt():
        assert stalled.wait(PATIENCE)
        assert partial_files()
        raise KeyboardInterrupt

    hub.before = stall
    while_verifying(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(pipeline.run_all([micro.NAME, NEXT], skip=["evaluate"]))
        assert (children[0].returncode is not None, partial_files()) == (True, [])
    finally:
        may_answer.set()
