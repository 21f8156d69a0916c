"""Kills, a full disk and a second process."""

import random
import shutil
import sys
import time

import pytest

from tests.support import micro
from tests.support.loopback import USER

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="forks")
children = pytest.importorskip("tests.support.children")

REPO = f"{USER}/{micro.NAME}"


@pytest.fixture
def job(hub, token, photo_folder, claims_ten, tmp_path):
    return {"dataset": photo_folder, "config": claims_ten, "out": tmp_path / "out"}


def outcome(hub, out):
    folder = {path.name: path.read_bytes() for path in (out / micro.NAME).iterdir()}
    assert [path.name for path in out.iterdir() if path.suffix != ".lock"] == [micro.NAME]
    return folder, hub.repos[REPO].files, len(hub.repos[REPO].commits)


@pytest.mark.slow
def test_after_each_of_20_kills_a_rerun_gives_the_bytes_of_an_undisturbed_run(hub, job, tmp_path):
    def afresh():
        hub.repos.pop(REPO, None)
        hub.objects.clear()
        shutil.rmtree(job["out"], ignore_errors=True)

    def timed(home):
        afresh()
        process = children.start(micro.NAME, home, **job)
        began = time.monotonic()
        process.join()
        return time.monotonic() - began

    seconds = {"cold": timed(tmp_path / "warm"), "warm": timed(tmp_path / "warm")}
    expected, draw, kills = outcome(hub, job["out"]), random.Random(0), 0
    while kills < 20:
        afresh()
        # From a warm cache, a kill hits the folder or the push.
        cache = "cold" if kills % 2 else "warm"
        shutil.rmtree(tmp_path / "cold", ignore_errors=True)
        process = children.start(micro.NAME, tmp_path / cache, **job)
        time.sleep(draw.uniform(0, seconds[cache]))
        process.kill()
        process.join()
        kills += process.exitcode < 0
        assert not (job["out"] / micro.NAME).exists() or len(list((job["out"] / micro.NAME).iterdir())) == 7
        assert children.status(micro.NAME, tmp_path / cache, **job) == 0
        assert outcome(hub, job["out"]) == expected


def test_two_processes_on_one_cache_and_folder_make_one_release(hub, job, tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_GB", "0")  # and the first to end trims the cache under the other
    processes = [children.start(micro.NAME, tmp_path / "home", **job) for _ in range(2)]
    assert [process.join() or process.exitcode for process in processes] == [0, 0]
    folder, published, commits = outcome(hub, job["out"])
    assert (folder.items() <= published.items(), commits) == (True, 2)


@pytest.mark.parametrize("done", [None, "fetch", "configure", "evaluate"])
def test_a_full_disk_is_status_2_and_a_rerun_works(done, hub, job, tmp_path):
    if done:
        children.status(micro.NAME, tmp_path / "home", until=done, **job)
    assert children.status(micro.NAME, tmp_path / "home", max_file_size=30_000, **job) == 2
    assert (hub.writes, (job["out"] / micro.NAME).exists()) == ([], False)
    assert children.status(micro.NAME, tmp_path / "home", **job) == 0
    assert outcome(hub, job["out"])[2] == 2
