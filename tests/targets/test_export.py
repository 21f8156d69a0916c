"""`--export`: each format in its own runtime, by the card's snippets, and what fails a release."""

import json
import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification, BitImageProcessorPil, MobileViTV2Config

import pipeline
from pipeline import targets
from pipeline.targets import ncnn, onnx
from pipeline.targets.shared import capture, four_axes
from tests.support import cards, faults, micro, outside, slow, variants
from tests.support.loopback import USER
from tests.support.outside import EXPORTS
from tests.support.variants import NATIVE

BOTH = [word for format in EXPORTS for word in ("--export", format)]


def tree(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@outside.needs_3_14
def test_the_published_snippets_give_transformers_logits_in_both_runtimes(cli, token, hub, photo_folder, claims_ten):
    import onnxruntime

    run = cli(micro.NAME, *BOTH, "--dataset", photo_folder, "--config", claims_ten, "--repo", f"{USER}/exported")
    assert [(one["format"], one["ok"], one["images"], one["changed"]) for one in run.json["export"]] == [
        ("onnx", True, 12, 0),
        ("ncnn", True, 12, 0),
    ]
    files, folder = hub.repos[f"{USER}/exported"].files, Path(run.json["folder"])
    assert {name for name in files if "/" in name} == {"onnx/model.onnx", "ncnn/model.param", "ncnn/model.bin"}
    assert json.loads(files["release.json"])["export"] == [
        {key: value for key, value in one.items() if key != "latency_ms"} for one in run.json["export"]
    ]
    assert [name for name, content in files.items() if b"/tmp" in content or b"site-packages" in content] == []

    *_, in_timm, in_onnx, in_ncnn = cards.run_snippets(files["README.md"].decode())
    inputs = AutoImageProcessor.from_pretrained(folder, backend="pil")(Image.open("photo.jpg"), return_tensors="pt")
    with torch.no_grad():
        wanted = AutoModelForImageClassification.from_pretrained(folder)(**inputs).logits[0]
    for scope in (in_onnx, in_ncnn):
        assert scope["folder"] != folder
        np.testing.assert_allclose(scope["output"], wanted, atol=2e-5)
    assert in_timm["output"].topk(2).indices.tolist() == wanted.topk(2).indices.tolist()
    session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")
    assert session.run(["logits"], {"pixel_values": np.zeros((7, 3, 64, 64), "f")})[0].shape == (7, 1000)
    assert pipeline.push(folder, repo=f"{USER}/exported").export[1].format == "ncnn"


def test_exports_are_the_same_bytes_again_and_leave_with_their_option_but_for_a_users_files(cli):
    args = (micro.NAME, "--skip", "evaluate")
    folder = Path(cli(*args, *BOTH).json["folder"])
    assert tree(cli(*args, *BOTH, "--refresh", "--out", "again").json["folder"]) == tree(folder)
    (folder / "ncnn" / "notes.txt").write_text("mine")
    (folder / "ncnn" / "model.param").write_text("edited")
    cli(*args, "--export", "NCNN")
    assert {name for name in tree(folder) if "/" in name} == {
        f"ncnn/{name}" for name in ("model.param", "model.bin", "model.param.edited", "notes.txt")
    }
    assert cli(*args).json["export"] is None
    assert {name for name in tree(folder) if "/" in name} == {"ncnn/model.param.edited", "ncnn/notes.txt"}


def test_fp16_storage_is_a_recipe_option_and_photos_need_not_be_scored(cli, photo_folder):
    Path("half.yaml").write_text("export:\n  formats: [ncnn]\n  ncnn_storage: fp16\n  images: 5\n")
    run = cli(micro.NAME, "--config", "half.yaml", "--dataset", photo_folder, "--skip", "evaluate")
    (check,) = run.json["export"]
    assert (check["storage"], check["images"], run.json["evaluate"]) == ("fp16", 5, None)
    assert 1e-4 < check["max_diff"] < check["tolerance"] < 0.1
    assert pipeline.inspect(Path(run.json["folder"], "ncnn", "model.param")).ncnn.precision == "fp16"


@pytest.mark.parametrize("storage", ["fp32", "fp16"])
def test_an_export_that_is_slightly_wrong_fails_the_release(storage, cli, monkeypatch, token, hub):
    def rewrite(model, real=four_axes.rewrite):
        model.norm.eps = 1e-2
        real(model)

    monkeypatch.setattr(four_axes, "rewrite", rewrite)
    Path("r.yaml").write_text(f"export.ncnn_storage: {storage}\nexport.images: 1")
    run = cli(micro.NAME, "--export", "ncnn", "--skip", "evaluate", "--config", "r.yaml")
    assert (run.status, run.json["export"][0]["ok"], run.json["folder"]) == (1, False, None)
    assert run.json["export"][0]["max_diff"] < 1e-2  # which fp16's tolerance would let through
    assert f"{USER}/{micro.NAME}" not in hub.repos or "model.safetensors" not in hub.repos[f"{USER}/{micro.NAME}"].files


@outside.needs_3_14
def test_a_fixed_batch_size_and_a_file_that_does_not_load_fail_it_too(cli, monkeypatch, empty_cache):
    def fixed(model, pixels, output, folder):
        capture.program(model, pixels, input_names=[onnx.INPUT]).save(folder / onnx.FILE)

    def with_a_layer_that_ncnn_lacks(model, real=four_axes.rewrite):
        real(model)
        model.head.register_forward_hook(lambda head, inputs, logits: logits.nan_to_num())

    monkeypatch.setattr(onnx.TARGET, "write", fixed)
    monkeypatch.setattr(four_axes, "rewrite", with_a_layer_that_ncnn_lacks)
    for format, message in (("onnx", "invalid dimensions"), ("ncnn", "not exists")):
        run = cli(micro.NAME, "--export", format, "--skip", "evaluate")
        assert run.status == 1
        assert f"does not export to {format}" in run.stderr
        assert message in run.stderr


def test_a_swin_that_came_from_transformers_exports_too(micro_release, cli):
    shutil.copytree(micro_release, "theirs")
    assert cli("theirs", "--export", "ncnn", "--skip", "evaluate").json["export"][0]["ok"]


@pytest.mark.slow
def test_a_mobilevit_that_timm_has_no_counterpart_to_exports_to_ncnn(hub, tmp_path):
    config = MobileViTV2Config(width_multiplier=0.5, n_attn_blocks=[1, 1, 1], image_size=64, num_labels=3)
    micro.randomise(AutoModelForImageClassification.from_config(config)).save_pretrained("theirs")
    BitImageProcessorPil(size={"shortest_edge": 64}, crop_size={"height": 64, "width": 64}).save_pretrained("theirs")
    with pytest.raises(pipeline.InputError, match="timm"):
        pipeline.run("theirs", format="timm", skip=["evaluate"])
    assert pipeline.run("theirs", export="ncnn", skip=["evaluate"]).export[0].ok


# Each takes another way to its export. `make test-slow` has the rest.
_QUICK = ("swinv2", "convnext", "dinov2 swiglu", "resnet bottleneck backbone")


@pytest.mark.parametrize("name", slow.but(NATIVE, *_QUICK))
def test_every_family_exports(name, hub, tmp_path, capfd):
    variants.saved(tmp_path / "model", *NATIVE[name][1:])
    result = pipeline.run(tmp_path / "model", export=EXPORTS, skip=["evaluate"], format="transformers")
    assert [(one.ok, one.max_diff < 1e-4) for one in result.export] == [(True, True)] * len(EXPORTS)
    exported = pipeline.read_ncnn(result.folder / "ncnn" / "model.param")
    assert (exported.inputs, exported.outputs) == ([ncnn.INPUT], [ncnn.OUTPUT])
    # A reshape that looks its sides up in a second input takes a hundred times as long.
    assert not [layer.name for layer in exported.layers if layer.type == "Reshape" and len(layer.inputs) > 1]
    assert capfd.readouterr() == ("", "")


@outside.needs_3_14
def test_a_grayscale_vit_in_timms_format_works_by_its_snippets(hub, tmp_path):
    variants.saved(tmp_path / "model", *NATIVE["vit"][1:])
    result = pipeline.run("model", export="onnx,ncnn", skip=["evaluate"], format="timm", in_chans=1, out=".")
    scopes = cards.run_snippets((result.folder / "README.md").read_text())
    in_timm, in_onnx, in_ncnn = (scope for scope in scopes if "output" in scope)
    for scope in (in_onnx, in_ncnn):
        np.testing.assert_allclose(scope["output"], in_timm["output"][0], atol=2e-5)


def test_an_unknown_format_is_refused_with_the_nearest(cli):
    run = cli(micro.NAME, "--export", "onxx")
    assert run.status == 2
    assert "Did you mean onnx?" in run.stderr


# In timm's format, with whether ncnn takes it. ONNX takes them all.
IN_TIMM = {
    "mobilenetv3_small_050": True, "mobilenetv4_conv_small_035": True, "tf_efficientnetv2_b0": True,
    "resnet10t": True, "seresnext26d_32x4d": True, "densenet121": True, "repvgg_a0": True, "darknet53": True,
    "inception_v3": True, "ghostnet_050": True, "deit3_small_patch16_224": True, "swin_s3_tiny_224": True,
    "eva02_tiny_patch14_224": True, "maxvit_pico_rw_256": True, "levit_128s": True, "mobilevit_xxs": True,
    "fastvit_t8": True, "poolformer_s12": True, "resnest14d": True, "efficientformer_l1": True, "rdnet_tiny": True,
    "vit_tiny_r_s16_p8_224": True, "nest_tiny": True,
}  # fmt: skip


@pytest.mark.slow
@outside.needs_3_14
@pytest.mark.parametrize("architecture", IN_TIMM)
def test_a_model_in_timms_format_exports_or_fails_its_release(architecture, hub, tmp_path):
    variants.saved(tmp_path / "model", architecture, {})
    settings = {"skip": ["evaluate"], "format": "timm"}
    assert pipeline.run("model", export="onnx", **settings).export[0].ok
    with nullcontext() if IN_TIMM[architecture] else pytest.raises(pipeline.CheckError, match="ncnn"):
        assert pipeline.run("model", export="ncnn", **settings).export[0].ok


@outside.needs_3_14
def test_each_export_is_cached_on_its_own(cli, photo_folder, empty_cache):
    def written(*options):
        run = cli(micro.NAME, "--dataset", photo_folder, "--skip", "evaluate", *options)
        assert run.status == 0
        return re.findall(r"^  (onnx|ncnn) \.\.\.$", run.stderr, re.MULTILINE)

    Path("half.yaml").write_text("export.ncnn_storage: fp16")
    assert [written("--export", "onnx"), written(*BOTH), written("--export", "ncnn")] == [["onnx"], ["ncnn"], []]
    assert written(*BOTH, "--config", "half.yaml") == ["ncnn"]
    assert len(list(empty_cache.glob("steps/outputs/*/files/*"))) == 1  # which all three were compared with


def test_evaluate_scores_each_export_by_its_name_or_its_path(cli, evaluate, photo_folder, tmp_path):
    folder = Path(cli(micro.NAME, *BOTH, "--skip", "evaluate").json["folder"])
    # The weights that PyTorch would run are spoilt, so the right answers can only come from an export.
    spoilt = shutil.copytree(folder, tmp_path / "spoilt")
    faults.weights(lambda tensors: {"classifier.weight": -tensors["classifier.weight"]})(spoilt)
    assert evaluate(photo_folder, model=spoilt).json["top1_correct"] == 0
    for name in EXPORTS:
        by_name = evaluate(photo_folder, "--export", name, model=spoilt)
        by_path = evaluate(photo_folder, model=spoilt / targets.named(name).main_file)
        assert (by_name.json["forward"], by_name.counts, by_path.counts) == (name, [12, 6, 9], [12, 6, 9])
    missing = evaluate(photo_folder, "--export", "other.onnx", model=spoilt)
    assert (missing.status, "ncnn/model.param" in missing.stderr) == (2, True)


@outside.needs_3_14
def test_evaluate_scores_anybodys_onnx_file_with_its_repos_processor(evaluate, hub, micro_release, photo_folder):
    model = AutoModelForImageClassification.from_pretrained(micro_release)
    capture.program(capture.PlainModel(model), torch.zeros(1, 3, 64, 64), input_names=["x"]).save("theirs.onnx")
    settings = {name: (micro_release / name).read_bytes() for name in ("config.json", "preprocessor_config.json")}
    hub.add("someone/web", settings | {"onnx/model_q4.onnx": Path("theirs.onnx").read_bytes()})
    assert evaluate(photo_folder, model="hf://someone/web/onnx/model_q4.onnx").counts == [12, 6, 9]
    assert evaluate(photo_folder, "--export", "theirs.onnx", model="someone/web").counts == [12, 6, 9]
    Path("broken.onnx").write_bytes(b"no graph")
    assert [
        evaluate(photo_folder, "--export", "broken.onnx").status,
        evaluate(photo_folder, model="theirs.onnx").status,
    ] == [2, 2]
