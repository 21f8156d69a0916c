"""The `evaluate` command: the models that it takes, and what it says."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.data import create_transform, resolve_model_data_config
from timm.models._hub import save_for_hf

import pipeline
from pipeline.cli import main
from pipeline.recipe.options import of as options_of
from tests.support import micro, photos


def test_a_folder_a_repo_and_the_stage_give_one_score(evaluate, cli, hub, micro_release, photo_folder):
    repo = hub.add("team/swin", {path.name: path.read_bytes() for path in micro_release.iterdir()})
    release = cli(micro.NAME, "--dataset", photo_folder).json
    for model, revision in ((micro_release, None), ("team/swin", repo.head)):
        run = evaluate(photo_folder, model=model)
        assert run.json == release["evaluate"] | {
            "ok": True,
            "model": str(model),
            "revision": revision,
        } | dict.fromkeys(["gate", "claim", "error"])
        tables = [
            path.read_text().splitlines() for path in (Path("answers.csv"), Path(release["folder"], "predictions.csv"))
        ]
        named, published = (sorted(line.partition(",")[2] for line in table) for table in tables)
        assert named == published
    assert (run.json["forward"], run.json["pixels"]) == ("swin", "direct")


def timms_answers(model, run, folder):
    transform = create_transform(**resolve_model_data_config(model))
    with torch.no_grad():
        logits = model(torch.stack([transform(Image.open(folder / row["photo"])) for row in run.rows]))
    return logits.softmax(1).max(1)


@pytest.mark.parametrize("form", ["name", "folder", "repo"])
def test_a_timm_model_is_scored_through_timms_transform(form, evaluate, hub, photo_folder):
    name = "test_convnext.r160_in1k"
    model = micro.randomised(name)
    micro.serve(hub, name, model)
    save_for_hf(model, Path("saved"), safe_serialization=True)
    hub.add("team/saved", {path.name: path.read_bytes() for path in Path("saved").iterdir()})
    run = evaluate(photo_folder, model={"name": "test_convnext", "folder": "saved", "repo": "team/saved"}[form])
    probabilities, best = timms_answers(model, run, photo_folder)
    assert [int(row["top1"]) for row in run.rows] == best.tolist()
    assert [float(row["probability"]) for row in run.rows] == pytest.approx(probabilities.tolist(), abs=6e-5)


def test_a_model_with_three_classes_of_its_own(evaluate):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], id2label={0: "cat", 1: "=dog", 2: "Sea Lion"})
    model = transformers.ResNetForImageClassification(config)
    model.classifier[1].bias.data[2] = 100
    model.save_pretrained("pets")
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained("pets")
    files = {f"{name}/{n}.png": photos.encoded(n) for n, name in enumerate(["sea_lion", "sea_lion", "=dog"])}
    run = evaluate(photos.write(Path("data"), files), model="pets")
    assert (run.counts, run.json["matched_by"], run.json["pixels"]) == ([3, 2, 3], "name", "direct")
    assert [(row["class"], row["label"], row["top4"]) for row in run.rows[:2]] == [
        ("'=dog", "1", ""),
        ("Sea Lion", "2", ""),
    ]


def without_names(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"id2label": {n: f"LABEL_{n}" for n in range(1000)}, "label2id": {}}
    (folder / "config.json").write_text(json.dumps(config))


def with_weights(change):
    return lambda folder: save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def test_labels_can_be_given_to_a_model_that_lost_them(evaluate, micro_release, photo_folder):
    without_names(shutil.copytree(micro_release, Path("model")))
    assert evaluate(photo_folder, "--labels", "ImageNet-1k", model="model").counts == [12, 6, 9]
    assert "has 1,000 outputs" in evaluate(photo_folder, "--labels", "imagenet-22k", model="model").stderr


@pytest.mark.parametrize(
    ("damage", "status", "cause"),
    [
        (without_names, 2, "has no class names"),
        (lambda folder: (folder / "config.json").unlink(), 2, "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), 2, "does not load"),
        (lambda folder: (folder / "model.safetensors").unlink(), 2, "has no weights"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), 2, "does not load"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), 2, "with its processor"),
        (with_weights(lambda all: {k: v for k, v in all.items() if "classifier" not in k}), 2, "lack 2 of its tensors"),
        (with_weights(lambda all: all | {"classifier.bias": all["classifier.bias"] * torch.nan}), 1, "not finite"),
    ],
)
def test_a_broken_model_gets_no_number(damage, status, cause, evaluate, micro_release, photo_folder):
    damage(shutil.copytree(micro_release, Path("model")))
    run = evaluate(photo_folder, model="model")
    assert (run.status, run.json["ok"], "top1" in run.json) == (status, False, False)
    assert cause in run.stderr


def test_a_models_own_code_is_never_run(evaluate, micro_release, photo_folder):
    folder = shutil.copytree(micro_release, Path("model"))
    code = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    (folder / "own.py").write_text("open('ran', 'w')")
    assert (evaluate(photo_folder, model="model").status, Path("ran").exists()) == (2, False)


@pytest.mark.parametrize(
    ("model", "cause"),
    [("swin_micor", "Did you mean swin_micro"), ("team/nothing", "Nor does the Hub"), ("./no/folder", "not a folder")],
)
def test_an_unknown_model_is_bad_input(model, cause, evaluate, photo_folder):
    run = evaluate(photo_folder, model=model)
    assert (run.status, cause in run.stderr) == (2, True)


def test_predictions_replace_no_other_file(evaluate, photo_folder):
    Path("answers.csv").write_text("my,work\n")
    assert (evaluate(photo_folder).status, Path("answers.csv").read_text()) == (2, "my,work\n")


def test_the_summary_says_how_a_22k_head_was_scored(hub, photo_folder):
    micro.serve(hub, micro.NAME_22K, micro.randomised(micro.NAME_22K))
    done = CliRunner().invoke(main, ["evaluate", micro.NAME_22K, "--dataset", str(photo_folder)])
    assert "matched by synset; all 21,841 of the model's competed" in done.stdout


def test_the_api_offers_every_option_and_the_same_result(evaluate, micro_release, photo_folder):
    options = {option.name for option in main.commands["evaluate"].params}
    assert options - {"model", "as_json"} == {option.keyword for option in options_of("evaluate")}
    before = (torch.get_num_threads(), torch.random.get_rng_state().tolist())
    result = pipeline.evaluate(micro_release, dataset=photo_folder, refresh=True)
    assert (torch.get_num_threads(), torch.random.get_rng_state().tolist()) == before
    assert result.model_dump(mode="json") == evaluate(photo_folder).json
