from pathlib import Path

import pytest

from tests.support import micro
from tests.support.loopback import READ_TOKEN, USER, WRITE_TOKEN, RefusalError

REPO = f"{USER}/{micro.NAME}"
QUICK = (micro.NAME, "--skip", "evaluate")

pytestmark = pytest.mark.usefixtures("token")


def contents(run):
    return {path.name: path.read_bytes() for path in Path(run.json["folder"]).iterdir()}


def test_a_release_is_one_commit_in_a_private_repo_and_a_repeat_is_none(cli, hub, photo_folder, claims_ten):
    args = (micro.NAME, "--dataset", photo_folder, "--config", claims_ten)
    run = cli(*args)
    repo = hub.repos[REPO]
    assert (run.status, repo.private, len(repo.commits)) == (0, True, 2)  # the first is the Hub's own
    assert repo.files == contents(run) | {".gitattributes": repo.files[".gitattributes"]}
    expected = {"repo": REPO, "commit": repo.head, "url": f"{hub.url}/{REPO}", "private": True, "changed": True}
    expected |= {"pull_request": None, "tag": None, "collection": None}
    assert run.json["publish"] == expected
    assert f'model="{REPO}"' in repo.files["README.md"].decode()
    assert USER.encode() not in repo.files["release.json"]
    assert hub.requests.count(("GET", "/api/whoami-v2")) == 1

    hub.requests.clear()
    assert cli(*args).json["publish"] == expected | {"changed": False}
    assert hub.writes == []


@pytest.mark.parametrize(
    ("args", "repo", "private"),
    [(["--repo", "team/"], f"team/{micro.NAME}", True), (["--repo", "team/swin", "--public"], "team/swin", False)],
)
def test_destination_and_visibility(args, repo, private, cli, hub):
    assert cli(*QUICK, *args).json["publish"]["repo"] == repo
    assert hub.repos[repo].private is private


def test_an_existing_repo_keeps_its_visibility_and_other_files(cli, hub):
    repo = hub.add(REPO, {"notes.txt": b"mine", "README.md": b"---\r\nlicense: mit\r\n---\r\n"}, private=True)
    assert cli(*QUICK, "--public").json["publish"]["private"]
    assert (repo.private, repo.files["notes.txt"]) == (True, b"mine")


def test_a_new_release_removes_what_only_the_old_one_had(cli, hub, photo_folder, claims_ten):
    cli(micro.NAME, "--dataset", photo_folder, "--config", claims_ten)
    assert "predictions.csv" in hub.repos[REPO].files
    run = cli(*QUICK)
    assert hub.repos[REPO].files.keys() - {".gitattributes"} == contents(run).keys()
    assert "predictions.csv" not in contents(run)
    assert len(hub.repos[REPO].commits) == 3


@pytest.mark.parametrize("args", [["--dry-run"], ["--dry-run", "--repo", "team/swin"], ["--until", "card"]])
def test_a_dry_run_writes_nothing_to_the_hub(args, cli, hub):
    run = cli(*QUICK, *args)
    assert (run.status, run.json["publish"], hub.writes) == (0, None, [])
    assert "model.safetensors" in contents(run)


def test_a_smoke_test_stops_a_push_before_any_work(cli, hub, photo_folder):
    run = cli(micro.NAME, "--dataset", photo_folder)
    assert (run.status, hub.requests) == (1, [])
    assert "--skip evaluate" in run.stderr


@pytest.mark.parametrize(
    ("secret", "repo", "exists", "status", "cause"),
    [
        ("", "team/swin", False, 2, "needs a Hub token"),
        ("hf_canary Broken", "team/swin", False, 2, "holds a space"),
        ("hf_canaryExpired", "team/swin", False, 3, "refused (HTTP 401"),
        (READ_TOKEN, "team/swin", False, 3, "read access only"),
        (READ_TOKEN, "team/swin", True, 3, "refused (HTTP 403"),
        (WRITE_TOKEN, "others/swin", False, 3, "Cannot create others/swin"),
        (WRITE_TOKEN, "others/swin", True, 3, "Cannot write to others/swin"),
    ],
)
def test_the_right_to_write_is_checked_first(secret, repo, exists, status, cause, cli, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret)
    if exists:
        hub.add(repo, {})
    run = cli(*QUICK, "--repo", repo)
    assert run.status == status
    assert cause in run.stderr
    assert "fetch" not in run.stderr
    assert "canary" not in run.stderr + str(run.json)


@pytest.mark.parametrize(("permissions", "asks_early"), [(["repo.write"], False), (["repo.content.read"], True)])
def test_a_fine_grained_token_without_a_visible_right_asks_the_hub_early(permissions, asks_early, cli, hub):
    scoped = [{"entity": {"name": USER}, "permissions": permissions}]
    hub.account["auth"] = {"accessToken": {"role": "fineGrained", "fineGrained": {"scoped": scoped}}}
    hub.namespaces.clear()
    run = cli(*QUICK)
    assert run.status == 3
    assert ("fetch" not in run.stderr) == asks_early


def test_trusted_publishing_outside_a_ci_job_is_explained(cli, monkeypatch):
    monkeypatch.setenv("HF_OIDC_RESOURCE", "team/swin")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    run = cli(*QUICK)
    assert run.status == 3
    assert "Check HF_OIDC_RESOURCE" in run.stderr


def test_a_token_with_a_line_end_works_and_is_stored_nowhere(cli, empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN + "\r\n")
    run = cli(*QUICK)
    assert run.status == 0
    assert "canary" not in run.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and WRITE_TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_commit_that_reads_back_wrong_fails_every_time(name, cli, hub):
    hub.serve = lambda path, content: content[:-1] + bytes([content[-1] ^ 1]) if path == f"{REPO}/{name}" else content
    runs = [cli(*QUICK), cli(*QUICK)]
    assert [(run.status, run.json["publish"]) for run in runs] == [(1, None)] * 2
    assert f"verified bytes of {name}" in runs[0].stderr


@pytest.mark.parametrize("step", ["/repos/create", "/validate-yaml", "/preupload/", "/lfs/objects", "/commit/"])
def test_a_failed_request_leaves_the_repo_as_it_was_and_a_rerun_works(step, cli, hub):
    def refuse(method, path):
        if step in path:
            raise RefusalError(403)

    hub.before = refuse
    assert cli(*QUICK).status == 3
    assert REPO not in hub.repos or len(hub.repos[REPO].commits) == 1
    hub.before = lambda method, path: None
    assert cli(*QUICK).status == 0
    assert len(hub.repos[REPO].commits) == 2
