"""timm's format, backbones, labels that a source carries, resolutions, and sources that are repos."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
import transformers
from huggingface_hub import ModelCard
from PIL import Image

import pipeline
from pipeline.models import conversion, probes
from pipeline.sources.records import PLACEHOLDERS
from tests.support import faults, micro, variants
from tests.support.cards import run_snippets
from tests.support.loopback import USER

SMALL = "test_resnet.r160_in1k"  # it has no native class


@pytest.fixture
def served(hub):
    def serve(tag):
        model = micro.randomised(tag)
        micro.serve(hub, tag, model)
        return model

    return serve


def test_a_pushed_timm_release_loads_from_the_hub_in_both_libraries(served, cli, hub, token):
    model = served(SMALL)
    run = cli(SMALL, "--skip", "evaluate", "--repo", f"{USER}/small")
    assert (run.status, run.json["format"], run.json["verify"]["max_logit_diff"]) == (0, "timm", 0)

    card = hub.repos[f"{USER}/small"].files["README.md"].decode()
    assert f'"hf-hub:{USER}/small"' in card
    assert ModelCard(card).data.library_name == "timm"
    by_pipeline, by_auto, by_timm, pooled, tuning = run_snippets(card)
    assert pooled["embedding"].shape == (1, by_timm["model"].head_hidden_size)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        wanted = model(transform(Image.open("photo.jpg"))[None])
    assert torch.equal(by_auto["logits"], wanted)
    assert torch.equal(by_timm["output"], wanted)
    config = by_auto["model"].config
    assert len(config.label2id) == 1000
    assert by_pipeline["classifier"]("photo.jpg")[0]["label"] == config.id2label[wanted.argmax().item()]
    assert tuning["model"](by_auto["inputs"].pixel_values).logits.shape == (1, 2)
    assert transformers.AutoModel.from_pretrained(f"{USER}/small")(**by_auto["inputs"]).pooler_output.ndim == 2


def test_a_timm_release_is_evaluated_like_its_source(served, cli, evaluate, photo_folder):
    served(SMALL)
    run = cli(SMALL, "--dataset", photo_folder)
    released, original = (evaluate(photo_folder, model=model) for model in (run.json["folder"], SMALL))
    assert run.json["evaluate"]["images"] == 12
    assert released.rows == original.rows


def test_asking_for_transformers_says_what_stands_in_the_way_without_the_hub(cli, hub):
    run = cli("resnet50c", "--format", "transformers")
    assert (run.status, hub.requests) == (2, [])
    assert "it has a deep stem" in run.json["error"]["cause"]


@pytest.mark.parametrize(
    ("architecture", "arguments", "format", "width"),
    [
        (*variants.NATIVE["vit backbone"][1:], "transformers", 24),
        (*variants.NATIVE["swin backbone"][1:], "transformers", 64),
        (SMALL, {"num_classes": 0}, "timm", 96),
        ("vit_tiny_patch16_224", variants.NATIVE["vit"][2] | {"num_classes": 512}, "timm", 512),
    ],
)
def test_a_model_without_classes_is_pushed_as_a_feature_extractor(
    architecture, arguments, format, width, cli, hub, token
):
    variants.saved(Path("tower"), architecture, arguments)
    run = cli("tower", "--repo", f"{USER}/tower")  # no dataset here has enough photos to claim an accuracy
    assert (run.status, run.json["format"], run.json["evaluate"]) == (0, format, None)
    assert "no accuracy is claimed" in run.json["skipped"]["evaluate"]
    files = hub.repos[f"{USER}/tower"].files
    assert ModelCard(files["README.md"].decode()).data.pipeline_tag == "image-feature-extraction"
    assert b"LABEL_" not in files["config.json"]
    assert run_snippets(files["README.md"].decode())[1]["embedding"].shape == (1, width)


def test_names_that_the_source_carries_are_kept_and_made_distinct(cli):
    names = ["<b>oak</b>", "elm", "elm"]
    variants.saved(
        Path("trees"), "resnet18", variants.NATIVE["resnet basic"][2] | {"num_classes": 3}, label_names=names
    )
    for format in ("transformers", "timm"):
        run = cli("trees", "--skip", "evaluate", "--format", format)
        config = transformers.AutoConfig.from_pretrained(run.json["folder"])
        assert config.label2id == {"<b>oak</b>": 0, "elm (1)": 1, "elm (2)": 2}


def test_placeholders_do_not_become_imagenets_names(cli, micro_release):
    faults.FAULTS["placeholder labels"][0](shutil.copytree(micro_release, Path("unnamed")))
    run = cli("unnamed", "--format", "timm")
    assert (run.json["notes"], run.json["evaluate"]) == ([PLACEHOLDERS], None)
    assert transformers.AutoConfig.from_pretrained(run.json["folder"]).id2label[0] == "LABEL_0"


@pytest.mark.parametrize(
    ("tag", "label_set", "count"),
    [
        ("convnext_tiny.in12k", "imagenet-12k", 11821),
        ("vit_base_patch16_224_miil.in21k", "imagenet-21k-miil", 11221),
        ("resnetv2_50x1_bit.goog_in21k", "imagenet-21k-goog", 21843),
        ("focalnet_large_fl3.ms_in22k", "imagenet-22k-ms", 21842),
    ],
)
def test_each_imagenet_gets_complete_label_maps(tag, label_set, count, tmp_path):
    source = variants.described(tag)
    conversion.configure(tmp_path, source)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    assert (source.labels.label_set, len(config.label2id)) == (label_set, count)
    assert config.id2label[count - 1].startswith(timm.data.ImageNetInfo(label_set).index_to_description(count - 1))


@pytest.mark.parametrize(
    ("tag", "resolution", "size", "crop"),
    [
        ("resnet50.a1_in1k", "train", {"shortest_edge": 235}, 224),
        ("resnet50.a1_in1k", "test", {"shortest_edge": 288}, 288),
        ("swin_tiny_patch4_window7_224", "test", {"shortest_edge": 248}, 224),
        ("convnext_tiny.in12k_ft_in1k_384", "train", {"height": 384, "width": 384}, 384),
    ],
)
def test_the_processor_follows_the_tag(tag, resolution, size, crop, tmp_path):
    conversion.configure(tmp_path, variants.described(tag, resolution=resolution))
    written = json.loads((tmp_path / "preprocessor_config.json").read_text())
    assert (written["size"], written["crop_size"]) == (size, {"height": crop, "width": crop})


@pytest.mark.parametrize("tag", ["resnet18.a1_in1k", "test_efficientnet.r160_in1k"])
def test_the_test_resolution_is_released_and_proven(tag, served, cli, monkeypatch):
    served(tag)
    cfg = timm.get_pretrained_cfg(tag)
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, tag, replace(cfg, test_input_size=(3, 288, 288)))
    card = Path(cli(tag, "--skip", "evaluate").json["folder"], "README.md")
    assert "also evaluates these weights at 288 x 288" in card.read_text()
    run = cli(tag, "--skip", "evaluate", "--resolution", "test")
    processor = transformers.AutoImageProcessor.from_pretrained(run.json["folder"])
    assert processor(probes.image(90, 70), return_tensors="pt").pixel_values.shape == (1, 3, 288, 288)
    assert "--resolution test\n" in card.read_text()


def test_a_fixed_size_that_is_not_the_default_tags_loads_in_transformers(cli):
    variants.saved(Path("deit3"), "deit3_small_patch16_224", variants.NATIVE["vit"][2])
    faults.edit_json("config.json", lambda config: config["model_args"].pop("img_size"))(Path("deit3"))
    run = cli("deit3", "--skip", "evaluate", "--format", "timm")
    assert (run.status, run.json["format"]) == (0, "timm")


def test_a_transformers_repo_keeps_its_own_preprocessing_in_timms_format(cli, hub, micro_release):
    folder = shutil.copytree(micro_release, Path("theirs"))
    theirs = transformers.ViTImageProcessor(size={"height": 64, "width": 64}, image_mean=[0.4] * 3, resample=2)
    theirs.save_pretrained(folder)
    hub.add("them/swin", {path.name: path.read_bytes() for path in folder.iterdir()})
    run = cli("them/swin", "--format", "timm", "--skip", "evaluate")
    assert (run.json["source"], Path(run.json["folder"]).name) == ("them/swin", "swin")
    cfg = timm.create_model(f"local-dir:{run.json['folder']}").pretrained_cfg
    wanted = {"crop_mode": "squash", "crop_pct": 1.0, "interpolation": "bilinear", "mean": [0.4] * 3, "std": [0.5] * 3}
    assert {key: cfg[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.config(layer_norm_eps=1e-12), "its layer_norm_eps is 1e-12, and timm's Swin Transformer has 1e-05"),
        (faults.processor(crop_size={"height": 32, "width": 32}), "built for 64 pixels|no Swin Transformer of this"),
        (faults.config(model_type="focalnet"), "key rules only for"),
        (faults.without("swin.layernorm.bias"), "norm.bias"),
    ],
)
def test_a_repo_that_timm_cannot_express_is_refused(fault, cause, cli, micro_release):
    fault(shutil.copytree(micro_release, Path("theirs")))
    run = cli("theirs", "--format", "timm", "--skip", "evaluate")
    assert run.status == 2
    assert re.search(cause, run.json["error"]["cause"])


def test_a_transformers_repo_is_released_again_with_its_labels_mended(cli, command, micro_release):
    folder = shutil.copytree(micro_release, Path("theirs"))
    transformers.AutoModelForImageClassification.from_pretrained(micro_release).save_pretrained(folder)
    for name in ("two cranes as one", "tensor unexpected"):
        faults.FAULTS[name][0](folder)
    faults.config(_name_or_path="/home/them", auto_map={"AutoModel": "their.Code"})(folder)
    run = cli("theirs", "--skip", "evaluate")
    config = json.loads(Path(run.json["folder"], "config.json").read_text())
    assert (len(config["label2id"]), "auto_map" in config, "_name_or_path" in config) == (1000, False, False)
    assert command("verify", run.json["folder"], "--against", micro.NAME).status == 0
    assert (
        len(run_snippets(Path(run.json["folder"], "README.md").read_text().replace('"theirs"', '"releases/theirs"')))
        == 3
    )


def test_a_release_never_replaces_its_own_source(cli, hub, token, micro_release):
    folder = shutil.copytree(micro_release, Path("releases", "mine"))
    hub.add(f"{USER}/mine", {path.name: path.read_bytes() for path in folder.iterdir()})
    head = hub.repos[f"{USER}/mine"].head
    runs = [cli(source, "--format", "timm", "--skip", "evaluate") for source in (folder, f"{USER}/mine")]
    assert [(run.status, "its own source" in run.json["error"]["cause"]) for run in runs] == [(2, True), (1, True)]
    assert hub.repos[f"{USER}/mine"].head == head


@pytest.mark.parametrize("place", ["pickle on the Hub", "URL"])
@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before PyTorch 1.6"])
def test_a_tag_whose_weights_are_no_safetensors(place, zipped, cli, hub, token, monkeypatch, empty_cache):
    torch.save(micro.randomised(SMALL).state_dict(), "weights.pth", _use_new_zipfile_serialization=zipped)
    hub.add(f"timm/{SMALL}", {"pytorch_model.bin": Path("weights.pth").read_bytes()})
    if place == "URL":
        url = f"{hub.url}/timm/{SMALL}/resolve/main/pytorch_model.bin"
        cfg = replace(timm.get_pretrained_cfg(SMALL), hf_hub_id=None, url=url, license="house-license")
        monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, SMALL, cfg)
    run = cli(SMALL, "--skip", "evaluate", "--dry-run")
    assert (run.status, run.json["revision"] is None) == (0, place == "URL")
    manifest = json.loads(Path(run.json["folder"], "release.json").read_text())
    assert list(manifest["source"]["files"]) == ["pytorch_model.bin"]
    if place == "URL":
        assert (manifest["license"]["id"], manifest["license"]["name"]) == ("other", "house-license")
        assert pipeline.push(run.json["folder"], repo=f"{USER}/small").publish.changed


@pytest.mark.parametrize(
    "tag", ["qwen3_vit_416m_enc.qwen3_5_9b", "vit_base_patch16_siglip_224.webli", "resnet50d.ra2_in1k"]
)
def test_transformers_builds_the_same_network_as_timm_from_the_config(tag, tmp_path):
    conversion.configure(tmp_path, variants.described(tag, "timm"))
    with torch.device("meta"):
        wrapped = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(tmp_path)).timm_model
        wanted, again = (timm.create_model(name, num_classes=0) for name in (tag, f"local-dir:{tmp_path}"))
    shapes = [{key: tensor.shape for key, tensor in model.state_dict().items()} for model in (wanted, wrapped, again)]
    assert shapes[0] == shapes[1] == shapes[2]
