"""Real weights and real photos, against Microsoft's own conversions and timm's own scores."""

import json
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save

import pipeline
from pipeline.checks import suite
from pipeline.evaluation.photos import local
from pipeline.models import devices
from pipeline.models.families import rules, swin
from tests.support import outside, photos
from tests.support.faults import FAULTS, subject
from tests.support.loopback import USER, WRITE_TOKEN
from tests.support.outside import mirror

TINY = "swin_tiny_patch4_window7_224"
BASE = "swin_base_patch4_window7_224"
MICROSOFT_TINY, MICROSOFT_BASE = (f"microsoft/swin-{size}-patch4-window7-224" for size in ("tiny", "base"))


def timm_counts(model):
    return json.loads(outside.PHOTOS.with_suffix(".expected.json").read_text())[model]


@pytest.fixture(scope="module")
def tiny_source():
    return outside.download(f"timm/{TINY}.ms_in1k")


@pytest.fixture
def tiny_hub(hub):
    mirror(hub, f"timm/{TINY}.ms_in1k")
    return hub


@pytest.fixture
def tiny(tiny_hub):
    return pipeline.run(TINY, dataset="samples")


def test_swin_t_is_microsofts_bit_for_bit(tiny):
    theirs = outside.download(MICROSOFT_TINY)
    ours = load_file(tiny.folder / "model.safetensors")
    torch.testing.assert_close(ours, load_file(theirs / "model.safetensors"), rtol=0, atol=0)

    our_config, their_config = (json.loads((folder / "config.json").read_text()) for folder in (tiny.folder, theirs))
    assert {index for index, name in their_config["id2label"].items() if our_config["id2label"][index] != name} == {
        "134",
        "517",
    }
    assert "| Parameters | 28.3 million" in (tiny.folder / "README.md").read_text()  # as on timm's card
    assert "| Compute | 4.5 billion" in (tiny.folder / "README.md").read_text()
    assert tiny.evaluate.top1_correct >= 16  # ResNet-18's score on the sample photos


@pytest.mark.parametrize("name", ["epsilon 1e-6", "key biases zeroed", "rounded through fp16", "tanh GELU"])
def test_the_subtle_faults_show_in_real_weights_too(name, tiny, tiny_source):
    fault, must, _ = FAULTS[name]
    fault(tiny.folder)
    verified = suite.run(subject(tiny.source, tiny_source / "model.safetensors", tiny.folder))
    assert set(must.split()) <= {check.name for check in verified.checks if not check.ok}


@outside.needs_photos
@pytest.mark.parametrize(
    ("tag", "within"),
    [
        pytest.param(f"{TINY}.ms_in1k", 2, marks=pytest.mark.slow),
        ("resnet18.a1_in1k", 5),
        *(
            pytest.param(tag, 5, marks=pytest.mark.slow)
            for tag in ("resnet50.a1_in1k", "convnext_tiny.fb_in1k", "vit_base_patch16_224.augreg2_in21k_ft_in1k")
        ),
    ],
)
def test_a_native_release_scores_what_a_plain_loop_scores_and_loads_in_transformers_4(tag, within, hub):
    mirror(hub, f"timm/{tag}")
    result = pipeline.run(tag, dataset=outside.PHOTOS)
    paths = sorted(outside.PHOTOS.glob("*/*"))
    ranks = photos.plain_loop(result.folder, paths)
    places = [rank.index(photos.SYNSETS.index(path.parent.name)) for rank, path in zip(ranks, paths, strict=True)]
    score = result.evaluate
    assert (score.images, score.top1_correct, score.top5_correct) == (200, places.count(0), sum(p < 5 for p in places))
    assert result.format == "transformers"
    assert abs(score.top1_correct - timm_counts(tag)["top1"]) <= within
    assert_same_answers_in_transformers_4(result.folder)


@outside.needs_photos
@pytest.mark.slow
def test_microsofts_swin_b_in_timms_format_keeps_its_preprocessing(hub):
    mirror(hub, MICROSOFT_BASE)
    result = pipeline.run(MICROSOFT_BASE, format="timm", dataset=outside.PHOTOS)
    config = json.loads((result.folder / "config.json").read_text())
    assert (config["architecture"], config.get("model_args")) == (BASE, None)
    assert (config["pretrained_cfg"]["crop_mode"], config["pretrained_cfg"]["crop_pct"]) == ("squash", 1.0)
    assert abs(result.evaluate.top1_correct - 186) <= 2


def test_the_audit_of_microsofts_swin_t(tiny_hub, command):
    mirror(tiny_hub, MICROSOFT_TINY)
    run = command("verify", MICROSOFT_TINY, "--against", TINY)
    checks = {check["name"]: check for check in run.json["checks"]}
    assert (run.status, [name for name, check in checks.items() if not check["ok"]]) == (1, ["processor", "labels"])
    assert [checks[name]["effect"] for name in ("weights", "processor", "labels")] == [
        "none",
        "changes answers",
        "harmless",
    ]
    assert "it squashes the whole photo to 224x224, where the source resizes" in checks["processor"]["detail"]
    assert "'crane' names the classes 134, 517" in checks["labels"]["detail"]


@outside.needs_photos
@pytest.mark.parametrize(
    ("repo", "emulated"),
    [
        (MICROSOFT_TINY, None),
        (MICROSOFT_BASE, None),
        *(pytest.param(repo, torch.bfloat16, marks=pytest.mark.slow) for repo in (MICROSOFT_TINY, MICROSOFT_BASE)),
    ],
)
def test_auto_gives_fp32s_answers(repo, emulated, evaluate, empty_cache, monkeypatch):
    if emulated:
        monkeypatch.setattr(devices, "half_precision", lambda places: emulated)
    if not devices.half_precision(devices.choose_all("auto")):
        pytest.skip("auto is fp32 on this CPU; `make test-slow` emulates bf16")
    folder = outside.download(repo)
    auto, exact = (evaluate(outside.PHOTOS, "--precision", which, model=folder) for which in ("auto", "fp32"))
    assert (auto.json["forward"], auto.json["rechecks"]["fell_back"]) == ("swin", False)
    assert auto.counts == exact.counts
    assert [row["top1"] for row in auto.rows] == [row["top1"] for row in exact.rows]


@outside.needs_photos
def test_a_resnet_scores_exactly_what_timm_scores(evaluate):
    run = evaluate(outside.PHOTOS, model=outside.download("timm/resnet18.a1_in1k"))
    assert run.counts == list(timm_counts("resnet18.a1_in1k").values())


# Runs the command, then reports its peak memory. Unlike ru_maxrss, VmHWM does not start at the parent's.
MEASURED = """
import atexit, pathlib, runpy
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
runpy.run_module("pipeline", run_name="__main__")
"""


@outside.needs_photos
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_swin_b_from_name_to_private_repo(hub, empty_cache):
    weights = rules.backward(swin.RULES, load_file(outside.download(MICROSOFT_BASE) / "model.safetensors"))
    name = timm.get_pretrained_cfg(BASE).hf_hub_id.removeprefix("timm/")
    hub.add(f"timm/{name}", {"model.safetensors": save(weights)})
    Path("R.yaml").write_text("evaluate:\n  min_images: 100\n")

    args = ("run", BASE, "--dataset", outside.PHOTOS, "--config", "R.yaml", "--device", "cpu", "--json")
    result = json.loads(outside.python("-c", MEASURED, *args, HF_TOKEN=WRITE_TOKEN).stdout)
    assert result["source"] == f"{BASE}.ms_in22k_ft_in1k"
    assert abs(result["evaluate"]["top1_correct"] - timm_counts(MICROSOFT_BASE)["top1"]) <= 2
    repo = hub.repos[f"{USER}/{name}"]
    assert (repo.private, len(repo.commits), repo.head) == (True, 2, result["publish"]["commit"])
    assert b"model-index" in repo.files["README.md"]
    peak_kib = int(Path("status").read_text().partition("VmHWM:")[2].split()[0])
    assert peak_kib * 1024 < 3e9


CONSUMER = """
import json, pathlib, re, sys
sys.modules["timm"] = None  # as if it were not installed
import transformers
folder = pathlib.Path(sys.argv[1])
scope = {}
for snippet in re.findall(r"```python\\n(.*?)```", (folder / "README.md").read_text(), re.S):
    exec(snippet, scope)
_, report = transformers.AutoModelForImageClassification.from_pretrained(folder, output_loading_info=True)
print(json.dumps({
    "version": transformers.__version__,
    "problems": [str(key) for keys in report.values() for key in keys],
    "pixels": scope["inputs"].pixel_values.flatten()[::97].tolist(),
    "logits": scope["logits"][0].tolist(),
    "label": scope["classifier"]("photo.jpg")[0]["label"],
}))
"""


def assert_same_answers_in_transformers_4(folder):
    if not (older := Path(sys.prefix) / "transformers4").is_dir():
        pytest.skip("`make test` installs Transformers 4")
    (folder.parent / "photo.jpg").write_bytes((local.samples_path() / "imagenet_00_243.jpg").read_bytes())
    old, new = (
        json.loads(outside.python("-c", CONSUMER, folder, cwd=folder.parent, **env).stdout.splitlines()[-1])
        for env in ({"PYTHONPATH": str(older)}, {})
    )
    assert (old["version"][:4], new["version"][:2]) == ("4.57", "5.")
    assert old["problems"] == new["problems"] == []
    assert old["pixels"] == pytest.approx(new["pixels"], abs=1e-6)
    assert old["logits"] == pytest.approx(new["logits"], abs=2e-5)
    assert old["label"] == new["label"] == "bull mastiff"


@pytest.mark.slow
@outside.needs_3_14
@outside.needs_photos
@pytest.mark.parametrize("name", [f"{TINY}.ms_in1k", "resnet18.a1_in1k", "convnext_tiny.fb_in1k"])
def test_both_exports_are_within_1e_4_and_change_no_answer(name, hub):
    mirror(hub, f"timm/{name}")
    result = pipeline.run(name, export=["onnx", "ncnn"], dataset=outside.PHOTOS, until="export")
    assert [(one.images, one.changed, one.max_diff < 1e-4) for one in result.export] == [(200, 0, True)] * 2
