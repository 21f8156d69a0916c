"""What the Hub would refuse stops a run early, and a refusal keeps the Hub's own words."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import pipeline
from pipeline.hub import destination
from pipeline.release import manifest
from tests.support import loopback, micro
from tests.support.loopback import READ_TOKEN, USER, RefusalError

QUICK = (micro.NAME, "--skip", "evaluate")
REPO = "team/swin"

pytestmark = pytest.mark.usefixtures("token")


def resealed(release, change, card=lambda text: text):
    """Return a copy of a release, as another version of hubship might have written it."""
    folder = shutil.copytree(release, Path("resealed"))
    document = json.loads((folder / "release.json").read_bytes())
    change(document)
    (folder / "README.md").write_text(card((folder / "README.md").read_text()))
    (folder / "release.json").write_bytes(manifest.seal(document, (folder / "README.md").read_bytes()))
    return folder


def metadata(repo):
    return yaml.safe_load(repo.files["README.md"].decode().split("---")[1])


def refusing(hub, step, *how, **more):
    def refuse(method, path):
        if step in path:
            raise RefusalError(*how, **more)

    hub.before = refuse


def test_an_ignored_file_stops_a_run_before_the_work_and_a_push_before_the_commit(cli, push, hub):
    hub.add(REPO, {".gitignore": b"# large\r\n*.safetensors\r\n"})
    run = cli(*QUICK, "--repo", REPO)
    assert (run.status, run.json["verify"], push("--repo", REPO).status, hub.writes) == (1, None, 1, [])
    assert ".gitignore" in run.json["error"]["cause"]
    assert "model.safetensors" in run.json["error"]["cause"]


def test_the_hubs_own_word_that_it_ignores_a_file_stops_the_commit(push, hub, monkeypatch):
    monkeypatch.setattr(destination.Head, "ignored", lambda head, names: [])
    repo = hub.add(REPO, {".gitignore": b"config.json"})
    assert ("config.json" in push("--repo", REPO).json["error"]["cause"], len(repo.commits)) == (True, 1)


@pytest.mark.parametrize(
    "rules", [b"*.png\n!accuracy.png", b"/model.*", b"onnx/", b"*\n!*.md", b"**/model.bin", b"*.pyc"]
)
def test_a_gitignore_is_read_as_git_reads_it(rules, hub):
    names = ["README.md", "accuracy.png", "curves.png", "model.bin", "ncnn/model.bin", "onnx/model.onnx"]
    hub.add(REPO, {".gitignore": rules})
    assert destination.head(REPO).ignored(names) == loopback.ignored(names, rules)


@pytest.mark.parametrize(
    ("card", "hint"),
    [
        ({"license": "apache2"}, "apache-2.0"),
        ({"license": "gpl-3.0-or-later"}, "gpl-3.0"),
        ({"license": "other", "license_name": "My Terms", "license_link": "https://example.com"}, "my-terms"),
        ({"license": "other", "license_name": "terms", "license_link": "/home/me/terms.txt"}, "https"),
    ],
)
def test_a_licence_that_the_hub_refuses_stops_a_run_before_any_request(card, hint, cli, hub):
    Path("r.yaml").write_text(json.dumps({"card": card}))
    run = cli(*QUICK, "--config", "r.yaml")
    assert (run.status, hub.requests) == (2, [])
    assert hint in run.json["error"]["remedy"]


def test_a_local_cards_own_licence_is_put_in_the_hubs_terms(cli, hub, micro_release):
    folder = shutil.copytree(micro_release, Path("mine"))
    (folder / "README.md").write_text("---\nlicense: Acme EULA 2\nlicense_link: /home/me/EULA\n---\n")
    assert cli(folder, "--skip", "evaluate", "--repo", REPO).status == 0
    stated = {key: value for key, value in metadata(hub.repos[REPO]).items() if "license" in key}
    assert stated == {"license": "other", "license_name": "acme-eula-2"}


@pytest.mark.parametrize("case", ["placeholders", "card", "licence", "ignored", "read token", "tag"])
def test_a_dry_run_gives_the_pushs_verdict(case, push, hub, micro_release, monkeypatch):
    folder = micro_release
    if case == "placeholders":
        folder = pipeline.run(micro.NAME, num_classes=3, dry_run=True).folder
    elif case == "card":
        folder = resealed(folder, lambda document: None, lambda text: text.replace("license: mit", "license: isc"))
    elif case == "licence":
        folder = resealed(folder, lambda document: document["license"].update(id="apache2"))
    elif case == "read token":
        monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    elif case == "ignored":
        hub.add(REPO, {".gitignore": b"*.json"})
    else:
        there = hub.add(REPO, {})
        there.tags["v1"] = there.head
    dry, real = (push("--repo", REPO, "--tag", "v1", *more, folder=folder).json for more in (["--dry-run"], []))
    assert dry["changes"]["refusal"] == "{cause}\n{remedy}".format_map(real["error"])
    assert hub.writes == []


def test_a_tag_on_something_else_stops_a_run_before_the_work(cli, hub):
    repo = hub.add(REPO, {})
    repo.tags["v1"] = repo.head
    run = cli(*QUICK, "--repo", REPO, "--tag", "v1")
    assert (run.status, run.json["verify"]) == (1, None)


@pytest.mark.parametrize(("quota", "when"), [("creation", "in 24 hours"), ("commits", "in 60 minutes")])
def test_a_spent_quota_stops_a_catalogue_which_can_be_resumed(quota, when, cli, hub, micro_model):
    for name in micro.MORE[:2]:
        micro.serve(hub, name, micro_model)
    catalogue = (micro.NAME, *micro.MORE[:2], "--skip", "evaluate")
    hub.quotas[quota] = 1
    run = cli(*catalogue)
    assert [(line["ok"], bool(line["folder"])) for line in run.lines] == [(True, True), (False, True), (False, False)]
    for error in (line["error"] for line in run.lines[1:]):
        assert f"rate limit for repository {quota}" in error["cause"]
        assert f"same command again {when}" in error["remedy"]
    assert (run.status, "trying again" in run.stderr) == (3, False)

    hub.quotas.clear()
    assert [line["publish"]["changed"] for line in cli(*catalogue).lines] == [False, True, True]


@pytest.mark.parametrize(
    ("step", "refusal", "remedy"),
    [
        ("/resolve/", (402, "EgressLimitReached", "Egress limit reached for this account"), "limit of its plan"),
        ("model.safetensors", (404, "EntryNotFound", "Entry not found"), "no such file"),
        ("/lfs/objects", (403, None, "Private repository storage limit reached"), "free some storage"),
        ("/commit/", (400, None, "A file is too large"), "Correct what the Hub names"),
        ("/commit/", (503, None, "Down for maintenance"), "run the command again"),
    ],
)
def test_an_error_has_the_servers_reason_and_a_remedy_for_it(step, refusal, remedy, cli, hub, micro_model):
    micro.serve(hub, micro.NAME, micro_model)  # at a commit that is in no cache
    refusing(hub, step, *refusal)
    error = cli(*QUICK).json["error"]
    assert (refusal[2] in error["cause"], remedy in error["remedy"]) == (True, True), error


def test_a_trusted_publisher_that_refuses_a_git_tag_is_explained(push, hub, monkeypatch):
    variables = {"HF_OIDC_RESOURCE": "team/tagged", "HF_OIDC_ID_TOKEN": loopback.ID_TOKEN, "GITHUB_REF_TYPE": "tag"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert "no `branch` claim" in push().json["error"]["remedy"]


def test_a_source_in_a_sha256_repo_downloads(cli, hub, micro_release):
    hub.add(REPO, {path.name: path.read_bytes() for path in micro_release.iterdir()}, object_format="sha256")
    assert cli(REPO, "--skip", "evaluate", "--dry-run").status == 0


def test_a_repo_is_not_its_own_base_model(cli, hub, micro_release):
    files = {path.name: path.read_bytes() for path in micro_release.glob("[cmp]*")}
    repo = hub.add(REPO, files)
    assert cli(REPO, "--skip", "evaluate", "--repo", REPO, "--replace", "--license", "mit").status == 0
    assert "base_model" not in metadata(repo)


@pytest.mark.parametrize("parents", [1, 2])
def test_only_two_parents_on_the_hub_make_a_merge(parents, cli, hub, other_release, micro_release):
    for name, release in (("team/a", micro_release), ("team/b", other_release)):
        hub.add(name, {path.name: path.read_bytes() for path in release.iterdir()})
    pipeline.blend("team/a", "team/b" if parents == 2 else other_release, alpha=0.5, out="mix")
    assert cli("mix", "--skip", "evaluate").status == 0
    stated = metadata(hub.repos[f"{USER}/mix"])
    assert (len(stated["base_model"]), stated.get("base_model_relation")) == (parents, [None, "merge"][parents - 1])


def test_keys_that_a_later_version_added_are_kept_at_any_depth(push, hub, other_release):
    def add_keys(document):
        verify = document["verify"]
        for part in (document, verify, verify["checks"][0], document["license"], document["evaluate"]):
            part["added"] = 1

    assert push("--repo", REPO, folder=resealed(other_release, add_keys)).status == 0
    assert json.loads(hub.repos[REPO].files["release.json"])["verify"]["checks"][0]["added"] == 1


def test_a_file_that_was_added_beside_an_export_is_named(push):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1-exports", Path("exported"))
    (folder / "onnx" / "model_fp16.onnx").write_text("mine")
    assert "not published: onnx/model_fp16.onnx" in push("--repo", REPO, folder=folder).stderr
