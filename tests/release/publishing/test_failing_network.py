"""Each request of a release fails in turn."""

import email.utils
import itertools
import time
from pathlib import Path

import pytest
import tenacity
from huggingface_hub import constants, get_session

from pipeline.hub import client, session
from tests.support import micro, slow
from tests.support.loopback import USER, RefusalError, ResetError

REPO = f"{USER}/{micro.NAME}"
TIMEOUT = 0.2


def hang():
    time.sleep(30)
    raise ResetError


def raising(error):
    def fail():
        raise error

    return fail


WAYS = {
    "429": ("before", raising(RefusalError(429, headers={"Retry-After": "0"}))),
    "500": ("before", raising(RefusalError(500))),
    "HTML 503": ("before", raising(RefusalError(503, body=b"<html>Down</html>"))),
    "reset": ("before", raising(ResetError())),
    "hang": ("before", hang),
    "landed, 500": ("after", raising(RefusalError(500))),
}


def inject(hub, way, when, monkeypatch):
    """Fails the requests whose number satisfies `when`. Returns the list of them."""
    moment, fail = WAYS[way]
    numbers, failed = itertools.count(), []
    if way == "hang":
        monkeypatch.setitem(session.TIMEOUTS, "read", TIMEOUT)
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            monkeypatch.setattr(constants, name, TIMEOUT)

    def hook(method, path):
        if when(next(numbers)):
            failed.append(path)
            fail()

    setattr(hub, moment, hook)
    return failed


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", slow.but(["new repo with a tag", "pull request"], "new repo with a tag"))
def test_one_failure_anywhere_still_ends_in_one_commit(case, way, cli, push, hub, other_release, monkeypatch):
    pr = case == "pull request"
    push(folder=other_release)
    old = hub.repos[REPO].files if pr else None
    hub.repos.pop(REPO)
    cli(micro.NAME, "--skip", "evaluate")
    new = hub.repos[REPO].files
    for number in itertools.count():
        hub.objects.clear()
        hub.add(REPO, old, private=True) if pr else hub.repos.pop(REPO)
        failed = inject(hub, way, number.__eq__, monkeypatch)
        run = cli(micro.NAME, "--skip", "evaluate", *(["--pr"] if pr else ["--tag", "v1"]))
        assert (run.status, run.json["publish"]["changed"]) == (0, True), (failed, run.stderr)
        repo, commit = hub.repos[REPO], run.json["publish"]["commit"]
        if pr:
            assert (list(repo.commits.values()), repo.proposed, len(repo.pulls)) == ([old], {commit: new}, 1), failed
        else:
            assert (len(repo.commits), repo.head, repo.files, repo.tags) == (2, commit, new, {"v1": commit}), failed
        if not failed:
            break
        assert way != "hang" or "timed out" in run.stderr
    assert number > 15


@pytest.mark.parametrize("way", ["500", "landed, 500"])
@pytest.mark.parametrize("first", [True, False])
def test_an_outage_from_any_request_on_leaves_all_old_or_all_new(first, way, push, hub, other_release, monkeypatch):
    """Also between creating the repo and its first commit."""
    push(folder=other_release)
    old = hub.repos[REPO].files
    push()
    new = hub.repos[REPO].files
    for number in itertools.count():
        hub.repos.pop(REPO) if first else hub.add(REPO, old)
        failed = inject(hub, way, number.__le__, monkeypatch)
        assert push().status == (3 if failed else 0)
        assert REPO not in hub.repos or len(hub.repos[REPO].commits) == 1 or hub.repos[REPO].files == new
        inject(hub, way, lambda number: False, monkeypatch)
        assert (push().status, len(hub.repos[REPO].commits), hub.repos[REPO].files) == (0, 2, new)
        if not failed:
            break
    assert number > 10


@pytest.mark.parametrize("way", WAYS)
def test_one_failure_in_any_download_is_survived(way, cli, hub, micro_model, monkeypatch, tmp_path):
    for number in itertools.count():
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / str(number)))
        commit = micro.serve(hub, micro.NAME, micro_model).head
        failed = inject(hub, way, number.__eq__, monkeypatch)
        run = cli(micro.NAME, "--until", "fetch")
        assert (run.status, run.json["revision"]) == (0, commit), failed
        if not failed:
            break
    assert number > 4


def test_a_slow_pull_request_that_lands_after_the_retry_began_leaves_one_open(push, hub, monkeypatch):
    monkeypatch.setitem(session.TIMEOUTS, "read", 1)
    repo, delays = hub.add(REPO, {}), iter([1.5, 0.9])
    hub.before = lambda method, path: "/commit/" in path and time.sleep(next(delays, 0))
    assert push("--pr").status == 0
    assert [pull.status for pull in repo.pulls].count("open") == 1


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(tenacity, "Retrying", lambda real=tenacity.Retrying, **how: real(sleep=slept.append, **how))
    return slept


@pytest.mark.parametrize("step", ["whoami", "/preupload/", "/lfs/", "/commit/"])
@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Retry-After": "3600"}, []),
        ({"RateLimit": '"api";r=0;t=3600'}, []),
        ({"Retry-After": email.utils.formatdate(2**33, usegmt=True)}, []),
        ({"Retry-After": "120"}, [120, 120]),
        ({"Retry-After": "soon"}, [1, 2, 4, 8]),
    ],
)
def test_a_rate_limit_ends_in_a_bounded_wait(headers, expected, step, push, hub, waits, monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 1)
    hub.before = lambda method, path: step in path and raising(RefusalError(429, headers=headers))()
    run = push()
    assert (run.status, waits) == (3, expected)
    assert "limits the rate" in run.json["error"]["cause"]


def test_a_create_that_conflicts_for_ever_ends(push, hub):
    conflict = RefusalError(409, message="Cannot create repo: another conflicting operation is in progress")
    hub.before = lambda method, path: "/repos/create" in path and raising(conflict)()
    assert (push().status, len(hub.writes)) == (3, client.ATTEMPTS)


def test_a_calling_programs_hub_session_is_left_as_it_was(push):
    assert (push().status, "send" in vars(get_session()), list(Path().iterdir())) == (0, False, [])
