"""`push`: the folder, pull requests, tags and dry runs."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

import pipeline
from pipeline.release import manifest, stored
from tests.support import micro, outside
from tests.support.loopback import USER, PullRequest, RefusalError, sha256

REPO = f"{USER}/{micro.NAME}"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def is_whole(files):
    listed = json.loads(files["release.json"])["files"]
    ours = files.keys() - {".gitattributes", "release.json"}
    return {name: sha256(files[name]) for name in ours} == {name: entry["sha256"] for name, entry in listed.items()}


@pytest.mark.parametrize("built_for", [[], ["--repo", "team/earlier"]])
def test_a_push_gives_the_bytes_of_a_run_and_leaves_the_folder_alone(built_for, cli, push, hub):
    folder = cli(micro.NAME, "--skip", "evaluate", "--dry-run", "--out", "built", *built_for).json["folder"]
    before = contents(folder)
    run = push("--repo", "team/swin", folder=folder)
    repo = hub.repos["team/swin"]
    assert (run.status, run.json["publish"]["commit"], len(repo.commits), repo.private) == (0, repo.head, 2, True)
    assert (contents(folder), is_whole(repo.files)) == (before, True)
    assert repo.files["README.md"].count(b'"team/swin"') == 6
    assert not cli(micro.NAME, "--skip", "evaluate", "--repo", "team/swin").json["publish"]["changed"]


def test_a_push_imports_only_the_light_libraries(hub, token, micro_release):
    done = outside.python("-X", "importtime", "-m", "pipeline", "push", micro_release)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not modules & {"torch", "timm", "transformers", "datasets", "PIL", "loky", "matplotlib"}
    assert f"{hub.url}/{REPO} (private; commit" in done.stdout


def rewritten(change, seal=False):
    def damage(folder):
        document = json.loads((folder / "release.json").read_bytes())
        change(document)
        document["checksum"] = manifest.checksum(document) if seal else document["checksum"]
        (folder / "release.json").write_text(json.dumps(document))

    return damage


def flipped(name):
    return lambda folder: (folder / name).write_bytes(b"\0" + (folder / name).read_bytes()[1:])


def linked(folder):
    (folder / "config.json").rename("outside.json")
    (folder / "config.json").symlink_to(Path("outside.json").absolute())


@pytest.mark.parametrize(
    ("damage", "status", "cause"),
    [
        *((flipped(name), 1, f"verified: {name}") for name in ("model.safetensors", "README.md", "config.json")),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), 1, "verified: preprocessor_config.json"),
        (linked, 1, "verified: config.json"),
        (rewritten(lambda document: document["files"].pop("config.json")), 1, "was edited"),
        (rewritten(lambda document: document["license"].update(id="cc0-1.0")), 1, "was edited"),
        (rewritten(lambda document: document["files"].update({"../x": {"sha256": ""}}), seal=True), 1, "was edited"),
        (rewritten(lambda document: document["verify"]["checks"][0].update(ok=False), seal=True), 1, "did not pass"),
        (rewritten(lambda document: document.update(format_version=2)), 2, "Upgrade hubship"),
        (flipped("release.json"), 2, "no release.json from hubship"),
        (shutil.rmtree, 2, "is not a folder"),
    ],
)
def test_a_changed_folder_is_refused_before_any_request(damage, status, cause, push, hub, micro_release):
    damage(shutil.copytree(micro_release, Path("copy")))
    run = push(folder="copy")
    assert (run.status, run.json["ok"], hub.requests) == (status, False, [])
    assert cause in run.stderr


def test_weights_that_change_during_the_upload_are_not_committed(push, hub, micro_release, monkeypatch):
    folder = shutil.copytree(micro_release, Path("copy").absolute())
    monkeypatch.setattr(stored, "_IN_MEMORY", 200_000)
    hub.after = lambda method, path: method == "PUT" and flipped("model.safetensors")(folder)
    assert (push(folder=folder).status, len(hub.repos[REPO].commits)) == (1, 1)


def test_an_added_file_stays_here_and_that_is_said(push, hub, micro_release):
    (shutil.copytree(micro_release, Path("copy")) / "secrets.env").write_text("mine")
    assert "not published: secrets.env" in push(folder="copy").stderr
    assert "secrets.env" not in hub.repos[REPO].files


def test_a_smoke_test_is_not_pushed(cli, push, hub, photo_folder):
    folder = cli(micro.NAME, "--dataset", photo_folder, "--dry-run").json["folder"]
    assert (push(folder=folder).status, hub.writes) == (1, [])
    assert "smoke test" in push("--dry-run", folder=folder).json["changes"]["refusal"]


def test_a_dry_run_says_what_would_change(cli, push, hub, other_release):
    def changes(run):
        assert (run.status, run.json["publish"], hub.writes) == (0, None, [])
        return [run.json["changes"][kind] for kind in ("added", "changed", "removed")]

    assert changes(push("--dry-run", folder=other_release)) == [sorted(contents(other_release)), [], []]
    push(folder=other_release)
    hub.requests.clear()
    assert changes(push("--dry-run", folder=other_release)) == [[], [], []]
    run = cli(micro.NAME, "--skip", "evaluate", "--dry-run", "--repo", REPO)
    assert changes(run) == [[], ["README.md", "model.safetensors", "release.json"], ["accuracy.png", "predictions.csv"]]
    assert "remove accuracy.png, predictions.csv" in run.stderr
    assert push().json["changes"] == run.json["changes"]


def test_a_dry_build_does_not_depend_on_reaching_its_destination(cli, push, hub):
    def refuse(method, path):
        if "team/swin" in path:
            raise RefusalError(403)

    hub.before = refuse
    run = cli(micro.NAME, "--skip", "evaluate", "--dry-run", "--repo", "team/swin")
    assert (run.status, run.json["changes"], run.json["skipped"]["publish"]) == (0, None, "this is a dry run")
    assert "would change is unknown" in run.stderr
    assert push("--dry-run", "--repo", "team/swin").status == 3


def test_one_pull_request_is_opened_updated_and_after_its_merge_tagged(push, hub, other_release):
    repo = hub.add("others/swin", {"notes.txt": b"theirs"})
    stranger = PullRequest("hubship: Release", "stranger", [])
    repo.propose(stranger, {})
    repo.pulls.append(stranger)
    args = ("--repo", "others/swin", "--pr")
    runs = [push(*args, folder=other_release), push(*args, folder=other_release), push(*args)]
    assert [(run.json["publish"]["pull_request"], run.json["publish"]["changed"]) for run in runs] == [
        (2, True),
        (2, False),
        (2, True),
    ]
    assert (len(repo.commits), [len(pull.commits) for pull in repo.pulls]) == (1, [1, 2])
    assert runs[2].json["publish"]["url"] == f"{hub.url}/others/swin/discussions/2"
    files = dict(repo.at("refs/pr/2")[1])
    assert (files.pop("notes.txt"), is_whole(files)) == (b"theirs", True)

    merged, repo.pulls[1].status = repo.commit(repo.at("refs/pr/2")[1]), "merged"
    assert (push(*args).json["publish"]["pull_request"], len(repo.pulls)) == (None, 2)
    hub.namespaces.add("others")
    assert push("--repo", "others/swin", "--tag", "v1").status == 0
    assert (repo.tags, repo.head) == ({"v1": merged}, merged)


def test_a_pull_request_is_tagged_and_the_tag_stays_through_its_merge(push, hub, other_release):
    first = push("--tag", "v1").json["publish"]
    repo = hub.repos[REPO]
    assert push("--pr", "--tag", "v1", folder=other_release).status == 1
    assert repo.pulls == []
    proposed = push("--pr", "--tag", "v2", folder=other_release).json["publish"]
    assert (repo.head, repo.tags["v2"]) == (first["commit"], repo.at("refs/pr/1")[0])
    assert push("--pr", "--tag", "v2", folder=other_release).json["publish"] == proposed | {"changed": False}
    assert push("--pr", "--tag", "v1", "--dry-run", folder=other_release).json["changes"]["refusal"]
    repo.pulls[0].status = "merged"
    repo.commit(repo.at("refs/pr/1")[1])
    assert push("--tag", "v2", folder=other_release).json["publish"]["commit"] == proposed["commit"]

    theirs = hub.add("others/swin", {})
    assert (push("--repo", "others/swin", "--pr", "--tag", "v1").status, theirs.pulls) == (3, [])


def test_a_tag_never_moves(push, hub, other_release):
    first = push("--tag", "v1").json["publish"]
    repo = hub.repos[REPO]
    edited = repo.commit(repo.files | {"notes.txt": b"later"})
    assert push("--tag", "v1").json["publish"] == first | {"changed": False}
    run = push("--tag", "v1", folder=other_release)
    assert (run.status, repo.head, repo.tags) == (1, edited, {"v1": first["commit"]})
    assert f"is on another commit ({first['commit'][:12]})" in run.stderr


def test_a_tag_that_someone_sets_meanwhile_is_reported(push, hub):
    repo = hub.add(REPO, {})
    theirs = repo.head
    hub.before = lambda method, path: "/tag/" in path and repo.tags.update(v1=theirs)
    assert (push("--tag", "v1").status, repo.tags) == (1, {"v1": theirs})


@pytest.mark.parametrize("same", [False, True], ids=["different releases", "the same release"])
@pytest.mark.parametrize(("meet_at", "pr"), [("/repos/create", False), ("/commit/", False), ("/commit/", True)])
def test_two_racing_publishers_mix_nothing(meet_at, pr, same, hub, token, micro_release, other_release, tmp_path):
    barrier, arrivals = Barrier(2), iter(range(99))
    hub.before = lambda method, path: meet_at in path and next(arrivals) < 2 and barrier.wait(20)
    folders = [other_release, shutil.copytree(other_release, tmp_path / "copy") if same else micro_release]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda folder: pipeline.push(folder, pr=pr).publish, folders))
    repo = hub.repos[REPO]
    assert all(map(is_whole, [*list(repo.commits.values())[1:], *repo.proposed.values()]))
    assert len({result.commit for result in results}) == (1 if same else 2)
    assert len(repo.commits) == (1 if pr else 2 if same else 3)
    assert [pull.status for pull in repo.pulls] == (["open", "closed"] if pr else [])


def test_the_repos_manifest_and_edited_card_are_downloaded_once(push, hub, other_release):
    push()
    repo = hub.repos[REPO]
    edited = repo.commit(repo.files | {"README.md": repo.files["README.md"] + b"\nMaintained by us.\n"})
    assert push(folder=other_release).status == 0
    assert repo.files["README.md"].endswith(b"Maintained by us.\n")
    for name in ("release.json", "README.md"):
        assert hub.requests.count(("GET", f"/{REPO}/resolve/{edited}/{name}")) == 1
        assert hub.requests.count(("GET", f"/{REPO}/resolve/{repo.head}/{name}")) == 1  # the read-back


@pytest.mark.parametrize("card_appears", [False, True])
def test_a_new_repos_card_is_validated_again_only_if_it_changed(card_appears, push, hub):
    def add_their_card(method, path):
        if card_appears and path == "/api/repos/create":
            hub.repos[REPO].commit({"README.md": b"Theirs."})

    hub.after = add_their_card
    assert push().status == 0
    paths = [path for _, path in hub.requests]
    # huggingface_hub validates the card too, but only after the upload.
    created, uploaded = paths.index("/api/repos/create"), paths.index(f"/api/models/{REPO}/preupload/main")
    assert paths[:created].count("/api/validate-yaml") == 1
    assert paths[created:uploaded].count("/api/validate-yaml") == (1 if card_appears else 0)
