"""A push over an earlier release: the comparison, the gate, and what a pull request and a job summary say."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pipeline
from pipeline.release import manifest
from pipeline.release.publishing import versions as stored_versions
from tests.support import outside, shapes, versions
from tests.support.loopback import RefusalError, sha256
from tests.support.versions import ENCODED, TINT, TINTS

REPO = "team/model"
STORED = Path(__file__).parents[1] / "stored"
REORDERED = {"mix": [[1, 0, 0], [0, 0, 0], [0, 1, 0], [1, 1, 0]], "label_names": ["red", "grey", "green", "yellow"]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Returns a release's folder, and the model's mistakes on each photo."""

    @cache
    def build(task="single-label", damage=0):
        root = tmp_path_factory.mktemp("version")
        outputs, dataset = versions.save(root / "model", task, damage), versions.dataset(task, root / "val")
        result = pipeline.run(
            root / "model", dataset=dataset, min_images=50, out=root / "out", dry_run=True, harder_photos=True
        )
        return result.folder, versions.judged(task, outputs)[1]

    return build


@pytest.fixture
def over(push, hub):
    """Pushes one folder, and returns a function that pushes over it."""

    def start(earlier):
        assert push("--repo", REPO, folder=earlier).status == 0
        hub.requests.clear()
        return lambda folder, *args: push("--repo", REPO, *args, folder=folder)

    return start


def succession(run):
    return run.json["changes"]["succession"]


@pytest.mark.parametrize(
    "task",
    ["single-label", "multi-label", *(pytest.param(task, marks=pytest.mark.slow) for task in ("binary", "embedding"))],
)
def test_a_worse_release_is_stopped_until_that_is_allowed(task, built, over, hub):
    (good, wrong_before), (bad, wrong_after) = built(task), built(task, 1)
    better, worse = np.sum(wrong_after < wrong_before), np.sum(wrong_after > wrong_before)
    push = over(good)
    run, dry = push(bad), push(bad, "--dry-run")
    found = succession(run)["comparison"]
    assert (run.status, hub.writes, found["images"], found["better"], found["worse"]) == (1, [], 90, better, worse)
    assert found["p_value"] == pytest.approx(stats.binomtest(better, better + worse).pvalue)
    scores = [json.loads((one / "release.json").read_bytes())["evaluate"]["metrics"] for one in (good, bad)]
    assert found["values"] == pytest.approx([score[found["metric"]] for score in scores], abs=2e-3)
    assert "significantly worse" in run.json["error"]["cause"]
    assert (dry.status, dry.json["changes"]["refusal"].startswith(run.json["error"]["cause"])) == (0, True)
    assert push(bad, "--allow-regression", "--dry-run").json["changes"]["refusal"] is None
    assert push(bad, "--allow-regression").status == 0
    assert (push(bad).status, succession(push(bad))) == (0, None)
    assert ((back := push(good)).status, succession(back)["comparison"]["verdict"]) == (0, "better")


def test_a_pull_request_of_a_worse_model_warns_and_describes_it(built, over, hub, monkeypatch):
    (good, wrong_before), (bad, wrong_after) = built(), built(damage=1)
    push = over(good)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary")
    monkeypatch.setenv("GITHUB_OUTPUT", "outputs")
    assert push(bad).status == 1
    stopped, run = Path("summary").read_text(), push(bad, "--pr")
    (description,) = hub.repos[REPO].pulls[0].comments
    figures = f"from {100 - 100 * wrong_before.mean():.1f}% to {100 - 100 * wrong_after.mean():.1f}% on 90 shared"
    for text in (run.stderr, description):
        assert "significantly worse" in text
        assert figures in text
    assert (run.status, "model.safetensors" in description, "Class that got worse" in description) == (0, True, True)
    assert (description in stopped, Path("summary").read_text().count(description)) == (True, 2)
    assert Path("outputs").read_text().count("verdict=worse") == 2


def test_an_updated_pull_request_is_described_against_main(built, over, hub, micro_release):
    push, bad = over(built()[0]), built(damage=1)[0]
    push(micro_release, "--pr")
    comments = hub.repos[REPO].pulls[0].comments
    assert ("share no photos" in comments[0], "the labels change" in comments[0]) == (True, True)
    assert ("architecture" in comments[0], "licence" in comments[0]) == (True, True)
    push(bad, "--pr")
    assert (len(comments), "significantly worse" in comments[0], "labels" in comments[0]) == (1, True, False)
    comments[0] = "A maintainer's words."
    push(micro_release, "--pr")
    assert (comments[0], "share no photos" in comments[1]) == ("A maintainer's words.", True)

    def refuse(method, path):
        if "/comment" in path:
            raise RefusalError(403)

    hub.before = refuse
    assert ((run := push(bad, "--pr")).status, "description is out of date" in run.stderr) == (0, True)


def test_only_photos_that_both_were_scored_on_under_one_class_count(built, over, cli, hub):
    good, wrong_before = built()
    over(good)
    wrong_after = versions.judged("single-label", versions.save("next", "single-label", damage=1))[1]
    others, truths = shapes.made(60, 2)
    other_names = [TINTS[red + 2 * green] for red, green, _ in truths]
    names = [TINTS[(tint + (n < 5)) % 4] for n, tint in enumerate(TINT[:70])]
    arguments = ("next", "--repo", REPO, "--min-images", 50, "--harder-photos", "--dataset")

    run = cli(*arguments, shapes.in_folders("mixed", ENCODED[:70] + others, names + other_names))
    found = succession(run)["comparison"]
    assert (run.status, hub.writes, found["images"]) == (1, [], 65)
    assert found["worse"] == np.sum((wrong_after > wrong_before)[5:70])
    assert succession(run)["note"].startswith("5 of the 70 shared photos have another class")
    assert Path(run.json["folder"], "predictions.csv").exists()

    run = cli(*arguments, shapes.in_folders("others", others, other_names))
    assert (run.status, succession(run)["comparison"], "share no photos" in run.stderr) == (0, None, True)


@pytest.mark.parametrize(
    ("task", "records", "cause"),
    [
        (
            "single-label",
            REORDERED,
            "the order of the labels changes at 2 outputs: output 0 was 'grey' and becomes 'red'",
        ),
        (
            "single-label",
            {"label_names": ["gray", *TINTS[1:]]},
            "the labels change: 1 removed ('grey'), 1 added ('gray')",
        ),
        ("single-label", {"problem_type": "multi_label_classification"}, "from single-label to multi-label"),
        ("embedding", {}, "from single-label to embedding; the labels change: 4 removed"),
    ],
)
def test_other_labels_or_another_task_stop_a_run_early_and_a_push(task, records, cause, built, over, cli, hub):
    push = over(built()[0])
    versions.save("next", task, **records)
    arguments = ("next", "--repo", REPO, "--skip", "evaluate")
    run = cli(*arguments, "--replace")
    assert (run.status, cause in run.json["error"]["cause"], run.json.get("verify"), hub.writes) == (1, True, None, [])
    dry = cli(*arguments, "--dry-run")
    assert (dry.status, cause in dry.json["changes"]["refusal"]) == (0, True)
    assert push(dry.json["folder"]).json["error"] == run.json["error"]
    assert cli(*arguments, "--pr").status == cli(*arguments, "--allow-regression").status == 0


def test_a_better_release_that_lands_during_the_push_is_not_replaced(built, over, hub):
    push, bad = over(built()[0]), built(damage=1)[0]
    good_files = hub.repos[REPO].files
    repo = hub.add(REPO, {}, private=True)
    hub.before = lambda method, path: "/commit/" in path and len(repo.commits) == 1 and repo.commit(good_files)
    assert (push(bad).status, repo.files) == (1, good_files)


def with_file(files, name, content):
    """Returns a repo's files with one replaced, and a `release.json` that vouches for it."""
    document = json.loads(files["release.json"])
    document["files"][name] = {"sha256": sha256(content), "size": len(content)}
    return files | {name: content, "release.json": manifest.seal(document, files["README.md"])}


def test_the_table_of_a_stored_release_is_compared(over):
    folder = shutil.copytree(STORED / "format-1", Path("old"))
    push_over = over(folder)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    table = files["predictions.csv"].replace(b",796,796,", b",796,1,")
    for name, content in with_file(files, "predictions.csv", table).items():
        (folder / name).write_bytes(content)
    found = succession(run := push_over(folder))["comparison"]
    assert (run.status, found["values"], found["p_value"]) == (1, [50, 0], pytest.approx(2 / 2**6))
    assert found["classes"] == [{"name": "n04229816", "images": 6, "better": 0, "worse": 6}]


def test_a_stored_release_without_a_task_is_held_to_its_head(over, built):
    run = over(shutil.copytree(STORED / "format-1-exports", Path("old")))(built("multi-label")[0])
    assert (run.status, succession(run)["breaking"][0]) == (1, "the task changes from single-label to multi-label")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe",
        b"photo,sha256\n1,2\n",
        b"a" * 200_000,
        b"[" * 200_000,
        b'{"id2label": {"7": 1}, "pretrained_cfg": 1}',
    ],
    ids=range(6),
)
def test_files_that_cannot_be_read_are_not_compared(content, built, over, hub):
    push, repo = over(built()[0]), hub.repos[REPO]
    for name in ("predictions.csv", "config.json", "preprocessor_config.json"):
        repo.commit(with_file(repo.files, name, content))
    run = push(built(damage=1)[0])
    assert (run.status, succession(run)["comparison"], "not compared" in run.stderr) == (0, None, True)


def test_an_edited_or_huge_table_is_not_trusted(built, over, hub, monkeypatch):
    push, repo, bad = over(built()[0]), hub.repos[REPO], built(damage=1)[0]
    repo.commit(repo.files | {"predictions.csv": (bad / "predictions.csv").read_bytes()})
    assert succession(push(bad, "--dry-run"))["note"].endswith("it was edited")
    repo.commit(with_file(repo.files, "predictions.csv", b"x" * 1_000_001))
    monkeypatch.setattr(stored_versions, "MAX_BYTES", 1_000_000)
    assert succession(push(bad, "--dry-run"))["note"].endswith("it is over 1 MB")


def test_names_from_the_repo_stay_text(built, over, hub):
    push, repo = over(built()[0]), hub.repos[REPO]
    config = {
        "label_names": ["<img src=x>@all\n# [a](b)", "\x1b[2J\ud800", "x" * 10_000],
        "architecture": "\x1b<b>\ud800",
    }
    repo.commit(with_file(repo.files, "config.json", json.dumps(config).encode()))
    run = push(built(damage=1)[0], "--pr")
    (description,) = repo.pulls[0].comments
    assert r"\<img src=x\>\@all \# \[a\](b)" in description
    assert (run.status, "\x1b" in description + run.stderr, len(description) < 3000) == (0, False, True)


def test_the_gate_needs_only_the_libraries_of_a_push_job(built, over):
    over(built("multi-label")[0])
    script = (
        "import sys; sys.modules.update(dict.fromkeys('numpy scipy torch timm PIL jinja2 matplotlib'.split()))\n"
        "from pipeline.cli import main; main()"
    )
    done = outside.python("-c", script, "push", built("multi-label", 1)[0], "--repo", REPO, "--dry-run")
    assert "The release is significantly worse than the one in team/model: mAP goes from" in done.stdout
