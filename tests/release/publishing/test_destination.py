"""A release goes only where the user meant it to go."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from pipeline import api
from pipeline.hub import download
from pipeline.sources import names
from tests.support import micro
from tests.support.loopback import USER

OWN = ("--arch", micro.BARE, "--labels", "none", "--license", "mit", "--config", micro.STATED)
EXP1 = f"{USER}/exp1"

pytestmark = pytest.mark.usefixtures("token")


def saved(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    save_file(micro.randomised(micro.NAME, seed, num_classes=3).state_dict(), path)
    return path


@pytest.fixture
def two(hub):
    return saved("projA/exp1.safetensors", 1), saved("projB/exp1.safetensors", 2)


@pytest.mark.parametrize("first", [["--public"], []])
def test_a_repo_that_was_not_named_never_gets_another_model(first, two, cli, command, hub):
    assert cli(two[0], *OWN, *first).status == 0
    head = hub.repos[EXP1].head
    for more in ([], ["--public"], ["--replace"], ["--pr"], ["--repo", f"{USER}/"], ["--repo", EXP1, "--unnamed"]):
        run = cli(two[1], *OWN, *more)
        assert (run.status, run.json["verify"]) == (1, None)
        assert f"--repo {EXP1}" in run.json["error"]["remedy"]
    folder = (dry := cli(two[1], *OWN, "--dry-run")).json["folder"]
    assert "another model" in dry.json["changes"]["refusal"]
    assert command("push", folder, "--dry-run").json["changes"] == dry.json["changes"]
    assert (command("push", folder).status, hub.repos[EXP1].head, hub.repos[EXP1].pulls) == (1, head, [])

    assert cli(two[0], *OWN, *first).status == 0
    assert cli(two[1], *OWN, "--repo", EXP1).json["publish"]["changed"]


def test_two_hub_repos_of_one_name_are_two_models(cli, hub, micro_release):
    for owner in ("one", "other"):
        hub.add(f"{owner}/swin", {path.name: path.read_bytes() for path in micro_release.iterdir()})
    assert [cli(f"{owner}/swin", "--skip", "evaluate").status for owner in ("one", "other", "one")] == [0, 1, 0]


def test_two_checkpoints_of_one_name_in_one_repo_are_two_models(two, cli, hub):
    hub.add("team/runs", {name: Path(name).read_bytes() for name in two})
    assert [cli(f"hf://team/runs/{name}", *OWN).status for name in (*two, two[0])] == [0, 1, 0]


def test_own_weights_do_not_replace_someones_upload_in_a_repo_that_was_not_named(two, cli, hub):
    hub.add(EXP1, {"model.safetensors": b"theirs"}, private=True)
    assert [cli(two[0], *OWN, "--replace", *more).status for more in ([], ["--repo", EXP1])] == [1, 0]


@pytest.mark.parametrize("consent", [["--public"], ["--repo", EXP1]])
@pytest.mark.parametrize("kind", ["file", "private repo"])
def test_own_weights_reach_a_public_repo_only_on_request(kind, consent, two, cli, hub, micro_release):
    hub.add("team/exp1", {path.name: path.read_bytes() for path in micro_release.iterdir()}, private=True)
    source = (two[0], *OWN) if kind == "file" else ("team/exp1", "--skip", "evaluate")
    hub.add(EXP1, {})
    assert (cli(*source).status, cli(*source, "--pr").status, hub.writes) == (1, 1, [])
    assert cli(*source, *consent).json["publish"]["private"] is False


def test_a_moved_repo_is_reported_and_not_followed(cli, push, hub):
    repo = hub.add("team/old", {})
    hub.move("team/old", f"{USER}/new")
    for run in (cli(micro.NAME, "--skip", "evaluate", "--repo", "team/old"), push("--repo", "team/old")):
        assert (run.status, run.json["error"]["cause"]) == (1, f"team/old has moved to {USER}/new.")
    assert "has moved" in push("--repo", "team/old", "--dry-run").json["changes"]["refusal"]
    assert len(repo.commits) == 1


def test_a_repo_that_moves_during_the_upload_gets_no_commit(push, hub):
    repo = hub.add("team/old", {})
    hub.before = lambda method, path: "/commit/" in path and not hub.moved and hub.move("team/old", "team/new")
    assert push("--repo", "team/old").json["error"]["cause"] == "team/old has moved to team/new."
    assert len(repo.commits) == 1


@pytest.mark.parametrize("other", ["projB/exp1.safetensors", "EXP1.safetensors", "éxp1.safetensors"])
def test_sources_in_one_command_share_no_folder(other, two, cli, hub):
    run = cli(two[0], saved(other, 2), saved("exp2.safetensors", 3), *OWN, "--dry-run")
    assert [line["ok"] for line in run.lines] == [False, False, True]
    assert [path.name for path in Path("releases").glob("[!.]*")] == ["exp2"]


def test_sources_in_one_command_share_no_repo(two, cli, hub):
    for name, source, more in (("a", two[0], ""), ("b", two[1], f"publish.repo: {EXP1.upper()}")):
        Path(f"{name}.yaml").write_text(f"source: {source}\nout: {name}\n{more}")
    assert ([line["ok"] for line in cli("a.yaml", "b.yaml", *OWN).lines], hub.writes) == ([False, False], [])


def test_two_spellings_of_one_source_are_no_clash(cli):
    assert cli(micro.NAME, micro.BARE, "--skip", "evaluate").status == 0


def test_names_in_other_scripts_stay_apart(cli, hub):
    run = cli(saved("猫.safetensors", 1), saved("кошка.safetensors", 2), *OWN)
    assert len({line["folder"] for line in run.lines}) == len({line["publish"]["repo"] for line in run.lines}) == 2


def test_a_model_folders_name_becomes_one_that_a_repo_can_have(cli, micro_release):
    run = cli(shutil.copytree(micro_release, "my modèle (1)"), "--skip", "evaluate")
    assert run.json["publish"]["repo"] == f"{USER}/my-modele-1"


@given(st.text(max_size=120), st.sampled_from(["", ".git", "猫"]))
def test_any_name_becomes_a_repos(start, end):
    assert download.is_repo_id(f"team/{names.for_repo(start + end)}-1024ch-1000cls")
    assert download.is_repo_id(f"team/{names.for_repo(start + end)}")
    assert names.for_repo(start + "猫") != names.for_repo(start + "犬")


def test_replacing_the_local_release_of_another_source_is_said(two, cli):
    runs = [cli(source, *OWN, "--dry-run") for source in (two[0], two[0], two[1])]
    assert ["another source" in " ".join(run.json["notes"]) for run in runs] == [False, False, True]
    assert "another source" not in Path("releases/exp1/release.json").read_text()


def test_a_ci_matrix_says_which_repos_were_not_named(hub):
    for name, repo in (("a", "team/"), ("b", "team/swin")):
        Path(f"{name}.yaml").write_text(json.dumps({"source": micro.NAME, "publish.repo": repo}))
    assert [job["unnamed"] for job in api.matrix(["a.yaml", "b.yaml"])] == ["true", ""]
