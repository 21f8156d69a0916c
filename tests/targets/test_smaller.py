"""The fp16 and int8 files of a release: their photos, their scores, their gate, and the table of ways."""

import hashlib
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics

from pipeline.targets import onnx_int8
from tests.support import cards, outside, shades, shapes, variants, web

pytestmark = outside.needs_3_14
ENCODED, TRUTHS = shapes.made(120, 1)
SMALLER = ("--export", "onnx-fp16", "--export", "onnx-int8")


@pytest.fixture(scope="module")
def model():
    return shapes.trained(3)


@pytest.fixture
def release(cli, model):
    torch.save(model.state_dict(), "model.pth")
    Path("recipe.yaml").write_text(shades.RECIPE)
    Path("names.json").write_text(json.dumps(shapes.COLOURS))
    common = ("--arch", "test_resnet", "--config", "recipe.yaml", "--labels", "names.json", "--min-images", 50)
    return lambda *args: cli("model.pth", *common, "--task", "multi-label", *args)


@pytest.fixture
def calibrated_on(monkeypatch):
    """The pixels that each search was given."""
    given, real = [], onnx_int8.TARGET.derive

    def derive(base, folder, budget):
        given.append({pixels.round(3).tobytes() for pixels in budget.calibration})
        return real(base, folder, budget)

    monkeypatch.setattr(onnx_int8.TARGET, "derive", derive)
    return given


def rows_of(run):
    """Returns the indices of the photos that a release was scored on."""
    published = Path(run.json["folder"], "predictions.csv").read_text()
    return [n for n, photo in enumerate(ENCODED) if hashlib.sha256(photo).hexdigest() in published]


def test_each_file_has_the_score_that_onnx_runtime_gives_on_photos_that_it_never_saw(
    release, command, calibrated_on, hub, token, empty_cache, monkeypatch
):
    import onnxruntime

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    run = release(*SMALLER, "--dataset", shapes.in_table("val", ENCODED, TRUTHS), "--repo", "team/small")
    assert run.status == 0, run.stderr
    folder, rows = Path(run.json["folder"]), rows_of(run)
    pixels = shapes.pixels([ENCODED[n] for n in rows]).numpy()
    assert (len(rows), len(calibrated_on[0])) == (90, 30)
    assert calibrated_on[0] == {
        one.round(3).tobytes() for n, one in enumerate(shapes.pixels(ENCODED).numpy()) if n not in rows
    }
    assert sorted(path.name for path in folder.glob("onnx/*")) == ["model_fp16.onnx", "model_quantized.onnx"]

    for export in run.json["export"]:
        session = onnxruntime.InferenceSession(folder / export["file"])
        logits = np.concatenate([session.run(None, {"pixel_values": one[None]})[0] for one in pixels])
        wanted = 100 * metrics.average_precision_score(TRUTHS[rows], logits)
        assert (logits.dtype, export["metrics"]["map"]) == (np.float32, pytest.approx(wanted, abs=0.01))
        assert export["drop"] == pytest.approx(run.json["evaluate"]["metrics"]["map"] - wanted, abs=0.01)
        assert (export["bytes"], export["latency_ms"] > 0) == ((folder / export["file"]).stat().st_size, True)
    assert [way["name"] for way in run.json["ways"]] == ["transformers", "timm", "onnx-fp16", "onnx-int8"]
    again = command("evaluate", "team/small", "--export", "onnx-int8", "--dataset", "val/val.csv", "--limit", 90)
    assert again.json["metrics"] == run.json["export"][1]["metrics"]
    checked = command("verify", "team/small", "--dataset", "val/val.csv").json
    assert (checked["ok"], checked["claim"]["same_photos"]) == (True, True)

    files = hub.repos["team/small"].files
    assert (b"latency_ms" in files["release.json"], b" ms |" in files["README.md"]) == (False, False)
    assert " ms |" in Path("summary.md").read_text()
    *_, in_fp16, in_int8 = shown = [
        s["probabilities"] for s in cards.run_snippets(files["README.md"].decode()) if "probabilities" in s
    ]
    np.testing.assert_allclose([in_fp16, in_int8], [shown[0].tolist()] * 2, atol=0.1)
    timed = release(*SMALLER, "--dataset", "val/val.csv", "--dry-run", "--latency")
    assert (" ms |" in Path(timed.json["folder"], "README.md").read_text(), len(calibrated_on)) == (True, 1)


def test_a_training_split_calibrates_and_a_file_over_the_budget_fails(release, calibrated_on, hub, token, monkeypatch):
    table = shapes.in_table("data", ENCODED, TRUTHS).read_text().splitlines()
    Path("data/train.csv").write_text("\n".join(table[:41]))  # Its last ten are scored too.
    Path("data/val.csv").write_text("\n".join([table[0], *table[31:]]))
    real = onnx_int8.TARGET.opened

    @contextmanager
    def noisy(folder, *threads):
        with real(folder, *threads) as forward:
            yield lambda pixels: forward(pixels) + 3 * np.sin(pixels.sum((2, 3)))

    monkeypatch.setattr(onnx_int8.TARGET, "opened", noisy)
    run = release("--export", "onnx-int8", "--dataset", "data", "--repo", "team/small")
    (export,) = run.json["export"]
    assert (run.status, export["ok"], hub.writes) == (1, False, [])
    assert f"--max-drop {np.ceil(10 * export['drop']) / 10:g}" in run.json["error"]["remedy"]
    assert calibrated_on == [{one.round(3).tobytes() for one in shapes.pixels(ENCODED[:30]).numpy()}]
    assert run.json["ways"][0]["images"] == 90

    unscored = release("--export", "onnx-int8", "--dataset", "data", "--skip", "evaluate", "--dry-run")
    assert (unscored.status, "is expected to lose" in unscored.stderr) == (1, True)
    assert release("--export", "onnx-int8", "--dataset", "data", "--max-drop", 60, "--dry-run").status == 0


@pytest.mark.parametrize("name", ["onnx-fp16", "onnx-int8"])
def test_a_smaller_file_needs_real_photos(name, release):
    run = release("--export", name, "--skip", "evaluate")
    assert (run.status, "measured on real photos" in run.stderr, "convert" in run.stderr) == (2, True, False)


@web.needs_node
def test_the_cards_javascript_is_scored_under_node(release):
    run = release("--export", "web", "--dataset", shapes.in_table("val", ENCODED, TRUTHS), "--dry-run")
    assert [export["format"] for export in run.json["export"]] == ["onnx", "onnx-fp16", "onnx-int8", "web"]
    *_, in_python, in_node = run.json["ways"]
    assert in_node["metrics"] == pytest.approx(in_python["metrics"], abs=0.5)
    card = Path(run.json["folder"], "README.md").read_text()
    assert web.snippet_of(Path(run.json["folder"]), "sigmoid", "q8").code("model").strip() in card


def test_a_backbones_files_have_the_hidden_state_that_transformers_js_reads(cli, tmp_path):
    import onnxruntime

    variants.saved(tmp_path / "model", *variants.NATIVE["resnet bottleneck backbone"][1:])
    photos = shapes.in_folders("val", ENCODED[:24], ["a", "b"] * 12)
    run = cli("model", "--export", "onnx-int8", "--dataset", photos, "--max-drop", 100)
    session = onnxruntime.InferenceSession(Path(run.json["folder"], "onnx/model_quantized.onnx"))
    pixels = np.ones((1, *session.get_inputs()[0].shape[1:]), np.float32)
    pooled, hidden = session.run(["pooler_output", "last_hidden_state"], {"pixel_values": pixels})
    np.testing.assert_allclose(hidden.mean((2, 3)), pooled, atol=0.02 * abs(pooled).max())
    assert list(run.json["export"][0]["metrics"]) == ["recall_at_1"]


def test_the_web_export_says_before_any_work_that_it_lacks_node(release, monkeypatch):
    monkeypatch.setenv("PATH", "")
    run = release("--export", "web")
    assert (run.status, "Node.js" in run.stderr, "reading the source" in run.stderr) == (2, True, False)
