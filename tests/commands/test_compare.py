"""`compare` and its report. The oracles are the models' own outputs, scikit-learn and SciPy."""

import base64
import io
import json
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import stats

import pipeline
from pipeline.evaluation.comparison import report
from tests.support import micro, outside, shades, shapes, versions
from tests.support.versions import ENCODED, TINT, TINTS

IN_TIMM_S_ORDER = [1, 0, 2]  # the output of each of `shades.NAMES`


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.images += [base64.b64decode(value.split(";base64,")[1]) for name, value in attributes if name == "src"]

    def handle_data(self, text):
        self.text += text


def numbers(photos, change):
    return {int(Path(photo["photo"]).stem) for photo in photos if photo["change"] == change}


@pytest.mark.parametrize("task", ["single-label", "binary", "multi-label", "embedding"])
def test_a_damaged_model_is_found_worse_photo_by_photo(task, command):
    a, wrong_a = versions.judged(task, versions.save("a", task))
    b, wrong_b = versions.judged(task, versions.save("b", task, damage=1.0))
    options = ("--dataset", versions.dataset(task), "--limit", "all")
    run = command("compare", "a", "b", *options, "--report", "report.html")
    found, gained, lost = run.json, set(np.flatnonzero(wrong_b < wrong_a)), set(np.flatnonzero(wrong_b > wrong_a))
    assert (run.status, found["images"], found["verdict"]) == (0, 90, "worse")
    assert (found["better"], found["worse"]) == (len(gained), len(lost))
    assert (numbers(found["photos"], "better"), numbers(found["photos"], "worse")) == (gained, lost)
    assert found["p_value"] == pytest.approx(stats.binomtest(len(gained), len(gained | lost)).pvalue)
    assert [found[side]["metrics"][found["metric"]] for side in "ab"] == pytest.approx([a, b], abs=2e-3)
    assert found["difference"] == pytest.approx(b - a, abs=2e-3)
    assert found["interval"][0] < b - a < found["interval"][1] < 0
    for side, wrong in (("a", wrong_a), ("b", wrong_b)):
        assert sum(confusion[side] for confusion in found["confusions"]) == wrong.sum()
    assert sum(one["worse"] - one["better"] for one in found["classes"]) == (wrong_b - wrong_a).sum()
    assert {one["name"] for one in found["classes"]} <= {*TINTS, *versions.RED, *shapes.COLOURS}
    assert len(Page("report.html").images) == 1 + len(gained) + min(len(lost), report.MAX_PHOTOS)

    reverse, same = command("compare", "b", "a", *options), command("compare", "a", "a", *options).json
    assert (reverse.status, reverse.json["verdict"], reverse.json["p_value"]) == (0, "better", found["p_value"])
    assert (same["verdict"], same["p_value"], same["difference"], same["classes"]) == ("same", 1, 0, [])


@pytest.mark.parametrize(
    ("task", "mix", "records"),
    [
        (
            "single-label",
            [[1, 1, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0]],
            {"label_names": ["Yellow", "grey", "GREEN", "red, as blood"]},
        ),
        ("multi-label", [[0, 0, 1], [1, 0, 0], [0, 1, 0]], {"label_names": ["blue, as the sky", "Red", "green"]}),
        ("binary", [[-1, 0, 0]], {"label_names": ["plain"], "negative_label": "red"}),
    ],
)
def test_classes_are_matched_by_name_in_any_order_and_spelling(task, mix, records, hub):
    versions.save("a", task)
    versions.save("b", task, mix=mix, **records)
    found = pipeline.compare("a", "b", dataset=versions.dataset(task))
    assert (found.better, found.worse, found.classes, found.metric) == (0, 0, (), next(iter(found.a.metrics)))
    assert found.difference == pytest.approx(0, abs=1e-3)
    assert {one.a - one.b for one in found.confusions} == {0}


def test_a_subset_s_photos_count_for_their_share_of_the_split(hub):
    versions.save("a", "single-label")
    versions.save("b", "single-label", damage=1.0)
    kept = [n for n in range(90) if TINT[n] < 2 or n % 4 == 0]
    folder = shapes.in_folders("val", [ENCODED[n] for n in kept], [TINTS[TINT[n]] for n in kept])
    found = pipeline.compare("a", "b", dataset=folder, limit=30)
    assert (found.weighted, found.values) == (True, pytest.approx((found.a.top1, found.b.top1), abs=2e-3))
    assert found.difference != pytest.approx(100 * (found.better - found.worse) / 30, abs=0.1)


def test_the_scores_of_evaluate_are_reused_without_a_heavy_import(hub, micro_release, other_release, photo_folder):
    scores = [pipeline.evaluate(model, dataset=photo_folder).metrics for model in (micro_release, other_release)]
    done = outside.python(
        "-X", "importtime", "-m", "pipeline", "compare", micro_release, other_release, "--dataset", photo_folder
    )
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"torch", "scipy", "matplotlib"}
    assert f"goes from {scores[0]['top1']:.1f}% to {scores[1]['top1']:.1f}% on 12 shared photos" in done.stdout


def test_two_tags_of_one_repo_and_a_timm_name(command, push, hub, other_release, photo_folder):
    push("--repo", "team/m", "--tag", "v1")
    push("--repo", "team/m", "--tag", "v2", folder=other_release)
    found = command("compare", "team/m", "team/m", "--revision-a", "v1", "--dataset", photo_folder).json
    assert [found[side]["revision"] for side in "ab"] == list(hub.repos["team/m"].tags.values())
    assert (found["a"]["top1_correct"], found["worse"] - found["better"]) == (6, 6 - found["b"]["top1_correct"])
    source = command("compare", micro.NAME, "team/m", "--revision-b", "v1", "--dataset", photo_folder).json
    assert (source["a"]["top1_correct"], source["b"]["top1_correct"], source["photos"]) == (6, 6, [])


def test_labels_are_given_only_to_a_model_that_names_none(command, micro_release, photo_folder):
    path = shutil.copytree(micro_release, Path("unnamed")) / "config.json"
    names = {"id2label": {n: f"LABEL_{n}" for n in range(1000)}, "label2id": {}}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | names))
    arguments = ("compare", micro_release, "unnamed", "--dataset", photo_folder)
    assert command(*arguments).json["error"]["cause"].startswith("With B, unnamed: The model has no class names")
    assert command(*arguments, "--labels", "imagenet-1k").json["values"] == [50, 50]


@pytest.mark.slow
@pytest.mark.skipif(not outside.ON_3_14, reason=outside.NEEDS_3_14)
def test_an_export_is_compared_with_its_weights(hub):
    versions.save("model", "single-label")
    folder = pipeline.run("model", export="onnx", skip=["evaluate"], dry_run=True).folder
    found = pipeline.compare(folder, folder / "onnx/model.onnx", dataset=versions.dataset("single-label"))
    assert (found.verdict, found.photos, found.a.forward != found.b.forward) == ("same", (), True)


@pytest.mark.parametrize(
    ("b", "cause", "is_quick"),
    [
        ("missing", "With B, missing: ", True),
        ("embedding", "different tasks: A is a classifier, and B is embedding", True),
        ("binary", "different tasks: A is single-label, and B is binary", False),
    ],
)
def test_models_that_cannot_be_compared_are_refused(b, cause, is_quick, command):
    versions.save("a", "single-label", mix=[[0, 0, 0], [1, 0, 0]], label_names=versions.RED)
    if b != "missing":
        versions.save(b, b)
    run = command("compare", "a", b, "--dataset", versions.dataset("binary"), "--report", "report.html")
    assert (run.status, run.json["ok"], cause in run.stderr, Path("report.html").exists()) == (2, False, True, False)
    assert ("evaluate" not in run.stderr.partition("Error")[0]) == is_quick


def test_the_report_is_self_contained_and_bounded_and_names_stay_text(command, monkeypatch):
    names = ["<script>alert(1)<", '"><img src=x onerror=a>', "=猫 $x^$ {{ 7 * 7 }} &amp;\x07", "long" * 50]
    versions.save("<i>", "single-label", label_names=names)
    outputs = versions.save("b", "single-label", damage=1.0, label_names=names)
    monkeypatch.setattr(report, "MAX_PHOTOS", 5)
    monkeypatch.setattr(report, "MAX_ROWS", 4)
    dataset = versions.dataset("single-label", names=names)
    found = command("compare", "<i>", "b", "--dataset", dataset, "--report", "report.html").json
    page = Page("report.html")
    assert not page.tags & {"script", "i", "link", "a"}
    assert all(name in page.text for name in ("<i>", names[0], names[1], names[2][:-1]))
    assert f"{len(found['confusions']) - 4} more are in the output of --json" in page.text
    plot, *thumbnails = page.images
    assert names[0] in "".join(ElementTree.fromstring(plot).itertext())
    assert len(thumbnails) == 5 + min(5, found["better"])

    # The first photos are those on which B is surest of a wrong answer.
    confidence = np.exp(outputs).max(1) / np.exp(outputs).sum(1)
    worst = sorted(numbers(found["photos"], "worse"), key=lambda n: -confidence[n])[:5]
    shown = [int(number) for number in re.findall(r"/(\d+)\.png", page.text)[:5]]
    assert confidence[shown] == pytest.approx(confidence[worst], abs=1e-4)
    originals = np.array([np.asarray(Image.open(io.BytesIO(photo)), float) for photo in ENCODED])
    copies = [np.asarray(Image.open(io.BytesIO(photo)), float) for photo in thumbnails[:5]]
    assert [((originals - copy) ** 2).sum((1, 2, 3)).argmin() for copy in copies] == shown


def test_a_report_replaces_only_a_report_and_only_when_it_is_whole(command, micro_release, photo_folder, monkeypatch):
    def compare(path):
        return command("compare", micro_release, micro_release, "--dataset", photo_folder, "--report", path)

    Path("index.html").write_text("<!doctype html>\nMine.")
    Path("folder.html").mkdir()
    Path("link.html").symlink_to("index.html")
    for path in ("index.html", "folder.html", "link.html", "nowhere/report.html", "report.pdf"):
        assert ((run := compare(path)).status, "dataset:" in run.stderr) == (2, False)
    assert Path("index.html").read_text().endswith("Mine.")
    assert compare("report.html").status == compare("report.html").status == 0
    before, write = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}, Path.write_bytes

    def fill_the_disk(path, content):
        write(path, content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert compare("report.html").status == 2
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before


def train(folder, taught):
    """Leaves a run as timm's script does, and returns the validation photos that it gets right.

    `taught` is the output that the photos of each folder are trained to, in the order of `shades.NAMES`.
    """
    torch.manual_seed(0)
    model, validation = timm.create_model("test_resnet", num_classes=3), shades.dataset("birds/val")
    pixels, classes = shades.batch(shades.dataset("birds/train"))
    shades.train(model, torch.utils.data.TensorDataset(pixels, torch.tensor(taught)[classes]), steps=20)
    pixels, classes = shades.batch(validation)
    with torch.no_grad():
        is_right = (model(pixels).argmax(1) == torch.tensor(IN_TIMM_S_ORDER)[classes]).numpy()
    folder.mkdir(parents=True)
    settings = {
        "input_size": [3, 32, 32],
        "crop_pct": 0.8,
        "interpolation": "bilinear",
        "mean": shades.MEAN,
        "std": shades.STD,
    }
    (folder / "args.yaml").write_text(json.dumps({"model": "test_resnet", "class_map": "", **settings}))
    (folder / "summary.csv").write_text(f"epoch,train_loss,eval_top1\n0,1.0,{100 * is_right.mean()}\n")
    torch.save({"epoch": 0, "state_dict": model.state_dict()}, folder / "checkpoint-0.pth.tar")
    return {Path(validation.samples[n][0]).relative_to("birds/val").as_posix() for n in np.flatnonzero(is_right)}


def test_the_manual_leads_from_a_stopped_push_to_a_pull_request(command, hub, token):
    shades.write("birds", each=20)
    lost = train(Path("runs/v1"), IN_TIMM_S_ORDER) - train(Path("runs/v2"), [1, 0, 0])  # v2 takes noon for dusk.
    hub.namespaces.add("my-team")

    lines = re.findall(r"^python -m pipeline (.*birds.*)", (outside.ROOT / "docs/comparing.md").read_text(), re.M)
    runs = [command(*shlex.split(line, comments=True)) for line in lines]
    assert [run.status for run in runs] == [0, 1, 0, 0], [run.stderr for run in runs]
    released, stopped, compared, proposed = (run.json for run in runs)
    assert "compare my-team/birds" in stopped["error"]["remedy"]
    assert set(re.findall(r"\w+/\d+\.png", Page("report.html").text.partition("Photos that got better")[0])) == lost
    assert (compared["classes"][0]["name"], compared["confusions"][0]["taken_for"]) == ("noon", "dusk")
    gate = proposed["changes"]["succession"]["comparison"]
    assert gate == stopped["changes"]["succession"]["comparison"] == {name: compared[name] for name in gate}

    repo = hub.repos["my-team/birds"]
    assert (repo.head, f"{len(lost)} got worse" in repo.pulls[0].comments[0]) == (released["publish"]["commit"], True)
    assert not re.search(r"\d\.png", repo.pulls[0].comments[0])
    review = command("compare", "my-team/birds", "my-team/birds", "--revision-b", "refs/pr/1", "--dataset", "birds")
    assert (review.json["photos"], command("verify", "my-team/birds").status) == (compared["photos"], 0)


def test_an_audit_of_the_next_version_leads_to_a_comparison(command, other_release, micro_release, photo_folder):
    audit = command("verify", other_release, "--against", micro_release, "--dataset", photo_folder).json
    found = command(*shlex.split(re.search(r" (compare \S+ \S+ --dataset \S+)", audit["error"]["remedy"])[1])).json
    assert (found["a"]["model"], found["a"]["top1_correct"], found["worse"] > 0) == (str(micro_release), 6, True)
    assert all((found["classes"], found["photos"], 0 < found["p_value"] <= 1))
