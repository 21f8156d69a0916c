"""The workflows' own shell steps against the loopback Hub, and what the product tells a job."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import micro, outside, photos
from tests.support.loopback import USER, WRITE_TOKEN
from tests.support.outside import ROOT

WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob(".github/workflows/*.yml")}
TINY = "swin_tiny_patch4_window7_224.ms_in1k"
needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def outputs():
    text = Path("outputs").read_text()
    lines = re.findall(r"^(\w+)(?:=(.*?)$|<<(\w+)\n(.*?)\n\3$)", text, re.M | re.S)
    return {name: plain or long for name, plain, _, long in lines}


@pytest.fixture
def actions(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))


def step(workflow, job, expressions=None, status=0, **environment):
    """Runs a job's step that has an id, as the runner would. `expressions` gives the value of each `${{ }}`."""
    document = WORKFLOWS[workflow]
    (found,) = (step for step in document["jobs"][job]["steps"] if "id" in step)
    declared = document.get("env", {}) | document["jobs"][job].get("env", {}) | found.get("env", {})
    for name, value in declared.items():
        environment[name] = re.sub(r"\$\{\{ (.*?) \}\}", lambda match: expressions.get(match[1], ""), value)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    Path("outputs").write_text("")
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", found["run"]]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-3000:]
    return outputs()


def test_no_expression_is_spliced_into_a_shell_and_only_publish_can_write():
    jobs = {(name, job): body for name, workflow in WORKFLOWS.items() for job, body in workflow["jobs"].items()}
    assert not [step for body in jobs.values() for step in body.get("steps", []) if "${{" in step.get("run", "")]
    assert [key for key, body in jobs.items() if re.search(r"secrets\.HF_TOKEN|'write'", str(body))] == [
        ("release", "publish")
    ]
    assert "environment" in jobs["release", "publish"]


def test_every_job_takes_its_python_from_the_version_file():
    for name, workflow in WORKFLOWS.items():
        for job in workflow["jobs"].values():
            setups = [step["with"] for step in job.get("steps", []) if "setup-python" in step.get("uses", "")]
            file = ".python-version" if name == "ci" else ".hubship/.python-version"  # not the calling repo's
            assert setups[-1:] in ([], [{"python-version-file": file}])


def test_the_caches_work_and_hold_nothing_gated():
    job = WORKFLOWS["build"]["jobs"]["build"]
    cached = " ".join(step["with"]["path"] for step in job["steps"] if "actions/cache" in step.get("uses", "")).split()
    assert [Path(path).name for path in cached] == ["uv", "models--timm--*", "datasets--timm--mini-imagenet"]
    # Asked of the client itself: with this job's variables, a repo's folder holds its own files.
    script = "from huggingface_hub import constants; print(constants.HF_HUB_DISABLE_SHARED_BLOBS)"
    assert outside.python("-c", script, **job["env"]).stdout.split() == ["True"]


def test_no_job_installs_cuda_without_a_gpu_and_no_push_cancels_a_waiting_one():
    assert "--torch-backend=auto" in str(WORKFLOWS["build"]["jobs"]["build"]["steps"])
    assert "--torch-backend=cpu" in WORKFLOWS["ci"]["jobs"]["check"]["env"]["PIP_INSTALL"]
    assert WORKFLOWS["release"]["jobs"]["publish"]["concurrency"] == {"group": "hub-${{ matrix.repo }}", "queue": "max"}


@needs_bash
def test_one_git_tag_names_more_recipes_than_can_be_pushed_as_tags(hub, actions):
    chosen = step("release", "choose", GITHUB_REF_NAME="release/a+b+c+d/v1+cpu")
    assert chosen == {"recipes": "configs/a.yaml configs/b.yaml configs/c.yaml configs/d.yaml", "tag": "v1+cpu"}


@needs_bash
def test_a_job_guards_a_repo_whose_name_it_worked_out(hub, actions, push, other_release):
    Path(".hubship").symlink_to(ROOT)
    Path("r.yaml").write_text(f"source: {micro.NAME}")
    push("--repo", "team/taken", folder=shutil.copytree(ROOT / "tests/release/stored/format-1-ncnn", "ncnn"))
    shutil.copytree(other_release, ".release")
    given = {"matrix.recipe": "r.yaml", "matrix.repo": "team/taken", "secrets.HF_TOKEN": WRITE_TOKEN}
    step("release", "publish", given | {"matrix.unnamed": "true"}, status=1)
    assert step("release", "publish", given)["repo"] == "team/taken"


@needs_bash
def test_a_job_changes_a_repo_s_labels_only_if_its_input_allows_that(hub, actions, push, other_release):
    Path(".hubship").symlink_to(ROOT)
    Path("r.yaml").write_text(f"source: {micro.NAME}")
    push("--repo", "team/trees", folder=shutil.copytree(ROOT / "tests/release/stored/format-1-exports", "trees"))
    shutil.copytree(other_release, ".release")
    given = {"matrix.recipe": "r.yaml", "matrix.repo": "team/trees", "secrets.HF_TOKEN": WRITE_TOKEN}
    step("release", "publish", given | {"inputs.allow-regression": "false"}, status=1)
    assert "the labels change" in Path("summary").read_text()
    assert step("release", "publish", given | {"inputs.allow-regression": "true"})["repo"] == "team/trees"


@needs_bash
def test_from_a_git_tag_to_a_tagged_commit_on_the_hub(hub, actions):
    micro.serve(hub, TINY, micro.randomised(TINY))
    recipe = f"source: {TINY}\nevaluate: {{dataset: samples, limit: 4, min_images: 4}}\npublish.repo: team/\n"
    photos.write(
        Path(), {"configs/$(touch x).yaml".replace(" ", "${IFS}"): recipe.encode(), "pipeline/__init__.py": b"1/0"}
    )
    Path(".hubship").symlink_to(ROOT)

    chosen = step("release", "choose", GITHUB_REF_NAME="release/$(touch${IFS}x)/v1.0")
    planned = step("build", "plan", {"inputs.recipes": chosen["recipes"], "inputs.needs-repo": "true"})
    (entry,) = json.loads(planned["matrix"])["include"]
    matrix = {f"matrix.{key}": value for key, value in entry.items()}
    built = step("build", "build", matrix)
    assert (hub.writes, entry["repo"]) == ([], f"team/{TINY}")
    shutil.move(built["folder"], ".release")

    given = matrix | {
        "needs.choose.outputs.tag": chosen["tag"],
        "inputs.public": "true",
        "secrets.HF_TOKEN": WRITE_TOKEN,
    }
    pushed = step("release", "publish", given)
    repo = hub.repos[entry["repo"]]
    assert (repo.tags, repo.private, len(repo.commits), Path("x").exists()) == ({"v1.0": repo.head}, False, 2, False)
    assert [pushed[name] for name in ("repo", "commit", "url")] == [entry["repo"], repo.head, f"{hub.url}/team/{TINY}"]
    assert float(pushed["top1"]) == json.loads(repo.files["release.json"])["evaluate"]["top1"]
    assert f"<{pushed['url']}>" in Path("summary").read_text()

    hub.trusted, proposed = "team/trusted", hub.add("team/trusted", {})
    runner = {"ACTIONS_ID_TOKEN_REQUEST_URL": f"{hub.url}/actions/id-token", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "runner"}
    step("release", "publish", matrix | {"matrix.repo": "team/trusted", "inputs.pr": "true"}, **runner)
    assert (len(proposed.commits), len(proposed.pulls)) == (1, 1)


@needs_bash
def test_the_plan_has_every_recipe_or_fails_early(hub, actions):
    Path("configs").symlink_to(ROOT / "configs")
    inputs = {"inputs.recipes": step("release", "choose", GITHUB_REF_NAME="release/all/v1")["recipes"]}
    entries = json.loads(step("build", "plan", inputs | {"inputs.repo": "team/"})["matrix"])["include"]
    assert len({entry["name"] for entry in entries}) == len({entry["repo"] for entry in entries}) == 10
    for wrong in (
        {"inputs.needs-repo": "true"},
        {"inputs.repo": "team/one"},
        {"inputs.recipes": "--help.yaml\nb.yaml"},
    ):
        assert "matrix" not in step("build", "plan", inputs | wrong, status=2)


@needs_bash
def test_a_pull_request_gets_a_dry_run_of_what_it_changed(hub, actions):
    def commit(files):
        photos.write(Path("configs"), files)
        subprocess.run(["git", "add", "configs"], check=True)
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *who, "commit", "--quiet", "--message", "change"], check=True)

    subprocess.run(["git", "init", "--quiet"], check=True)
    commit(dict.fromkeys(["same.yaml", "edited.yaml", "gone.yaml", "default.yaml"], b"old"))
    Path("configs/gone.yaml").unlink()
    commit(dict.fromkeys(["edited.yaml", "default.yaml"], b"new"))
    assert step("recipes", "changed")["recipes"].split() == ["configs/edited.yaml", f"configs/{TINY}.yaml"]


def test_a_failure_is_an_annotation_and_a_name_stays_text(cli, actions, token):
    name = "x|<b>,\n::add-mask::a\nrepo=b.yaml"
    run = cli(name, micro.NAME, "--skip", "evaluate")
    (annotation,) = (line for line in run.stderr.splitlines() if line.lstrip().startswith("::"))
    assert annotation.startswith("::error title=x|<b>%2C%0A%3A%3Aadd-mask%3A%3Aa%0Arepo=b.yaml::Cannot read the recipe")
    assert [(each["ok"], each["repo"]) for each in json.loads(outputs()["results"])] == [
        ("false", ""),
        ("true", f"{USER}/{micro.NAME}"),
    ]
    assert r"| x\|\<b\>, \:\:add-mask" in Path("summary").read_text()
    cli(name)
    assert (outputs()["source"], outputs()["repo"]) == (name, "")
