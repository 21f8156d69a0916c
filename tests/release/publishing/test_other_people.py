"""Maintainers' work, visibility, licences and terms."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from tests.support import micro
from tests.support.loopback import USER, sha256

REPO = f"{USER}/{micro.NAME}"
UNLICENSED = micro.MORE[-1]
QUICK = ("--skip", "evaluate", "--repo", REPO)


def card(repo):
    return ModelCard(repo.files["README.md"].decode())


def test_a_maintainers_paragraphs_metadata_and_files_survive_new_weights(push, hub, other_release):
    push()
    repo = hub.repos[REPO]
    edited = card(repo)
    edited.data.tags.append("medical")
    edited.data["widget"] = [{"src": "cat.jpg"}]
    text = str(edited).replace("## Limits", "## Ethics\n\nAsk us first.\n\n## Limits") + "\nMaintained by us.\n"
    theirs = {"notes/a.txt": b"mine", "pytorch_model.bin": b"an export"}
    repo.commit(repo.files | theirs | {"README.md": text.replace("\n", "\r\n").encode()})
    assert not push().json["publish"]["changed"]

    assert push(folder=other_release).status == 0
    merged = card(repo)
    assert repo.files["model.safetensors"] == (other_release / "model.safetensors").read_bytes()
    assert theirs.items() <= repo.files.items()
    assert (merged.data.tags[-1], merged.data["widget"], len(merged.data.eval_results)) == (
        "medical",
        edited.data["widget"],
        3,
    )

    push("--repo", "team/clean", folder=other_release)
    ours = hub.repos["team/clean"].files["README.md"].replace(b"team/clean", REPO.encode())
    expected = ModelCard(ours.decode()).text.replace("## Limits", "## Ethics\n\nAsk us first.\n\n## Limits")
    assert merged.text == expected + "\nMaintained by us.\n"
    assert json.loads(repo.files["release.json"])["files"]["README.md"]["sha256"] == sha256(ours)
    assert not push(folder=other_release).json["publish"]["changed"]

    push()  # and a third release
    assert ("Ask us first." in card(repo).text, card(repo).data.eval_results) == (True, None)


def test_a_card_from_before_the_first_release_survives_below_ours(push, hub, other_release):
    repo = hub.add(REPO, {"README.md": b"---\n# a note\ntags: ours\nlanguage: en\n---\n# Soon\n\nWeights follow.\n"})
    assert push().status == push(folder=other_release).status == 0
    assert card(repo).text.endswith("</details>\n\n# Soon\n\nWeights follow.\n")
    assert (card(repo).data.language, card(repo).data.tags) == ("en", ["vision", "swin", "hubship", "ours"])
    assert b"# a note" in repo.files["README.md"]


EDITS = {
    "model.safetensors": lambda files: {"model.safetensors": b"fine-tuned"},
    "config.json": lambda files: {"config.json": b"{}"},
    "release.json": lambda files: {"release.json": b'{"their": "own"}'},
    "the edited line": lambda files: {
        "README.md": files["README.md"].replace(b"The weights are those", b"Those are the weights")
    },
    "not UTF-8": lambda files: {"README.md": b"\xff"},
}


@pytest.mark.parametrize("what", EDITS)
@pytest.mark.parametrize("consent", ["--pr", "--replace"])
def test_replacing_someones_work_needs_a_pull_request_or_a_flag(what, consent, push, hub, other_release):
    push()
    repo = hub.repos[REPO]
    head = repo.commit(repo.files | EDITS[what](repo.files))
    run = push(folder=other_release)
    assert (run.status, repo.head, what in run.json["error"]["cause"]) == (1, head, True)
    assert what in push("--dry-run", folder=other_release).json["changes"]["refusal"]
    assert push(consent, folder=other_release).status == 0
    assert (repo.head == head) == (consent == "--pr")


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_foreign_weights_stop_a_run_before_its_work(name, cli, push, hub):
    hub.add(REPO, {name: b"theirs"})
    run = cli(micro.NAME, *QUICK)
    assert (run.status, name in run.stderr, "fetch" in run.stderr, push().status) == (1, True, False, 1)


def test_a_file_that_a_maintainer_edited_is_not_removed(push, hub, other_release):
    push(folder=other_release)
    repo = hub.repos[REPO]
    repo.commit(repo.files | {"accuracy.png": b"their plot"})
    assert (push().json["changes"]["removed"], repo.files["accuracy.png"]) == (["predictions.csv"], b"their plot")


def test_a_commit_made_meanwhile_is_built_upon(push, hub):
    repo = hub.add(REPO, {})
    hub.before = lambda method, path: "/commit/" in path and not repo.files and repo.commit({"README.md": b"Theirs."})
    assert (push().status, len(repo.commits), card(repo).text.endswith("Theirs.\n")) == (0, 3, True)


def test_a_private_release_never_lands_in_a_public_repo(cli, push, hub):
    repo = hub.add(REPO, {})
    assert (push("--private").status, cli(micro.NAME, *QUICK, "--private").status, hub.writes) == (1, 1, [])
    assert (push().json["publish"]["private"], repo.private) == (False, False)


@pytest.mark.parametrize("source_card", [b"", b"---\nlicense: unknown\n---\n"])
def test_an_unknown_licence_blocks_a_public_release_only(source_card, cli, push, hub, micro_model):
    micro.serve(hub, UNLICENSED, micro_model, source_card)
    early = cli(UNLICENSED, *QUICK, "--public")
    assert (early.status, "convert" in early.stderr, hub.writes) == (1, False, [])
    folder = cli(UNLICENSED, *QUICK).json["folder"]
    assert (card(hub.repos[REPO]).data.license, "Unknown" in card(hub.repos[REPO]).text) == (None, True)

    hub.add("team/open", {})
    for args in (["--repo", "team/open"], ["--repo", "team/new", "--public"]):
        assert "states no licence" in push(*args, folder=folder).stderr
    assert "team/new" not in hub.repos
    assert cli(UNLICENSED, *QUICK, "--repo", "team/open", "--license", "Apache-2.0").status == 0
    given = card(hub.repos["team/open"])
    assert (given.data.license, "as given for this release; the source states none" in given.text) == (
        "apache-2.0",
        True,
    )


def test_another_licence_on_the_repos_card_is_not_silently_kept_or_replaced(push, hub):
    hub.add(REPO, {"README.md": b"---\nlicense: apache-2.0\n---\n"})
    assert "the metadata's license" in push().stderr
    assert push("--replace").status == 0
    assert card(hub.repos[REPO]).data.license == "mit"


@pytest.mark.parametrize("terms", [b"", b"extra_gated_prompt: Research only\nextra_gated_fields: {Company: text}\n"])
def test_a_gated_sources_terms_are_kept(terms, cli, push, hub, micro_model):
    micro.serve(hub, micro.NAME, micro_model, b"---\nlicense: mit\n" + terms + b"---\n").gated = True
    assert "The source is gated" in cli(micro.NAME, *QUICK, "--public").stderr
    folder = cli(micro.NAME, *QUICK).json["folder"]
    assert "The source is gated" in Path(folder, "README.md").read_text()
    assert card(hub.repos[REPO]).data.get("extra_gated_prompt") == ("Research only" if terms else None)
    repo = hub.add("team/open", {})
    assert push("--repo", "team/open", folder=folder).status == 1
    repo.gated = True
    assert push("--repo", "team/open", folder=folder).status == 0
