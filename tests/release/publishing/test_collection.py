from pathlib import Path

import pytest

import pipeline
from tests.support import micro
from tests.support.loopback import RefusalError

REPO = ("--repo", "team/swin")


def test_a_catalogue_goes_into_one_collection_once(cli, hub, token, micro_model):
    micro.serve(hub, micro.MORE[0], micro_model)
    Path("all.yaml").write_text("evaluate.skip: true\npublish: {repo: team/, collection: Tiny Swins}")
    for _ in range(2):
        run = cli(micro.NAME, micro.MORE[0], "--config", "all.yaml")
        ((slug, collection),) = hub.collections.items()
        assert (run.status, collection["title"], collection["private"]) == (0, "Tiny Swins", True)
        assert collection["models"] == [f"team/{micro.NAME}", f"team/{micro.MORE[0]}"]
        assert [line["publish"]["collection"] for line in run.lines] == [f"{hub.url}/collections/{slug}"] * 2
    pipeline.push(run.json["folder"], repo="releaser/copy", collection=slug)
    assert (len(hub.collections), collection["models"][-1]) == (1, "releaser/copy")


@pytest.mark.parametrize("option", ["--dry-run", "--pr"])
def test_a_dry_run_and_a_pull_request_touch_no_collection(option, push, hub):
    hub.add("team/swin", {})
    assert (push(*REPO, "--collection", "Swins", option).status, hub.collections) == (0, {})


def test_a_failure_says_that_the_release_is_published_and_a_rerun_finishes(push, hub):
    def refuse(method, path):
        if path.endswith("/items"):
            raise RefusalError(403)

    hub.before = refuse
    failed = push(*REPO, "--collection", "Swins", "--public")
    assert (failed.status, "The release itself is published" in failed.stderr) == (3, True)
    hub.before, commits = lambda method, path: None, len(hub.repos["team/swin"].commits)
    assert (push(*REPO, "--collection", "Swins").status, len(hub.repos["team/swin"].commits)) == (0, commits)
    assert [(one["models"], one["private"]) for one in hub.collections.values()] == [(["team/swin"], False)]


def test_a_trusted_publisher_is_refused_before_it_writes(push, hub, monkeypatch):
    monkeypatch.setenv("HF_OIDC_RESOURCE", "team/swin")
    run = push(*REPO, "--collection", "Swins")
    assert (run.status, "collection" in run.json["error"]["cause"], hub.writes) == (2, True, [])
