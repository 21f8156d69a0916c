"""`run` on what Transformers' `Trainer` and peft save."""

import copy
import json
from pathlib import Path

import numpy as np
import peft
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

import pipeline
from pipeline.core.cache import Cache
from pipeline.recipe import load
from pipeline.sources import resolving
from pipeline.training.choice import Chooser
from pipeline.training.run_folder import Run

NAMES = ["wasp", "ant", "bee"]
LABELS = {"id2label": dict(enumerate(NAMES)), "label2id": {name: n for n, name in enumerate(NAMES)}}
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
SQUARE = {"height": 32, "width": 32}
PHOTOS = [Image.fromarray(np.random.RandomState(n).randint(0, 256, (50, 70, 3), np.uint8)) for n in range(6)]


def vit(kind=hf.ViTForImageClassification, **settings):
    torch.manual_seed(0)
    return kind(hf.ViTConfig(**TINY | {"image_size": 32, "initializer_range": 0.2} | (settings or LABELS))).eval()


def own_processor():
    return hf.ViTImageProcessorPil(size=SQUARE, image_mean=[0.1, 0.2, 0.3])


def save(folder, *parts, **state):
    for part in parts:
        part.save_pretrained(folder)
    history = [{"loss": 1.0, "step": 10}, {"eval_accuracy": 0.9, "step": 10}]
    Path(folder, "trainer_state.json").write_text(json.dumps({"global_step": 10, "log_history": history} | state))


def pixels(processor):
    return processor(PHOTOS, return_tensors="pt").pixel_values


def assert_is(run, model, inputs, names=NAMES):
    assert run.status == 0, run.stderr
    released = hf.AutoModelForImageClassification.from_pretrained(run.json["folder"])
    its_inputs = pixels(hf.AutoImageProcessor.from_pretrained(run.json["folder"], backend="pil"))
    torch.testing.assert_close(its_inputs, inputs, rtol=0, atol=1e-5)
    with torch.no_grad():
        torch.testing.assert_close(released(its_inputs).logits, model.eval()(inputs).logits, rtol=0, atol=1e-4)
    assert list(released.config.id2label.values()) == names


def assumed(source, *recipes):
    recipe, cache = load(list(recipes), {}), Cache()
    ready = resolving.prepare(resolving.identify(source, recipe, cache), None, recipe, cache)
    return {one.setting.removeprefix("configure."): one.value for one in ready.assumptions if not one.evidence}


def train(model, processor):
    """Train for three steps, of which the second is the best by a metric that is better when it is lower.

    Return the model as it was at that step.
    """
    data = [{"pixel_values": row, "labels": n % 3} for n, row in enumerate(pixels(processor))]
    scores, models = iter([(0.9, 7.0), (0.5, 3.0), (0.6, 5.0)]), []

    def measure(_):
        models.append(copy.deepcopy(model))
        return dict(zip(("accuracy", "cost"), next(scores), strict=True))

    arguments = hf.TrainingArguments(
        "out", max_steps=3, learning_rate=0.02, eval_strategy="steps", eval_steps=1, save_steps=1, use_cpu=True,
        load_best_model_at_end=True, metric_for_best_model="cost", greater_is_better=False, label_names=["labels"],
        disable_tqdm=True, remove_unused_columns=False,
    )  # fmt: skip
    hf.Trainer(model, arguments, hf.default_data_collator, data, data, processor, compute_metrics=measure).train()
    return models[1]


def test_the_real_trainers_best_model_is_released_with_its_own_pixels(cli):
    model = train(vit(), own_processor())
    assert_is(run := cli("out"), model, pixels(own_processor()))
    assert [run.json["training"][key] for key in ("step", "metric", "score")] == [2, "eval_cost", 3.0]
    folder = Run(Path("out"))
    assert Chooser(folder, folder.checkpoints, "top1").pick(None).step == 1
    Path("out/checkpoint-2/model.safetensors").unlink()
    assert Chooser(Run(Path("out")), Run(Path("out")).checkpoints).pick(None).step == 3


def test_a_best_checkpoint_counts_even_without_a_score(hub):
    for step in (10, 20):
        save(f"out/checkpoint-{step}", vit(), best_model_checkpoint="C:\\runs\\checkpoint-20")
    assert Chooser(Run(Path("out")), Run(Path("out")).checkpoints).pick(None).step == 20


def wrapped():
    overlay = {"input_size": (3, 40, 40), "mean": (0.1, 0.2, 0.3), "crop_pct": 1.0}
    timm.models.save_for_hf(timm.create_model("test_resnet", pretrained_cfg_overlay=overlay), "base")
    model = hf.AutoModelForImageClassification.from_pretrained(
        "base", num_labels=3, ignore_mismatched_sizes=True, **LABELS
    )
    return model, pixels(hf.AutoImageProcessor.from_pretrained("base"))


def test_a_timm_model_keeps_what_its_config_says(cli):
    model, inputs = wrapped()
    save("out/checkpoint-10", model)
    assert_is(cli("out", "--format", "timm"), model, inputs)
    assert_is(cli("out/checkpoint-10", "--arch", "test_resnet", "--format", "timm"), model, inputs)
    other = cli("out", "--arch", "resnet18")
    assert (other.status, "says test_resnet" in other.stderr, assumed("out")) == (2, True, {})


def test_what_no_processor_or_recipe_states_is_assumed(cli):
    config = hf.PoolFormerConfig(depths=[1] * 4, hidden_sizes=[8] * 4, **LABELS)  # It has no key rules.
    save("pool/checkpoint-10", model := hf.PoolFormerForImageClassification(config))
    Path("all.yaml").write_text(
        "configure: {input_size: 32, crop_pct: 1, crop_mode: squash, interpolation: bilinear, "
        "mean: [0.1, 0.2, 0.3], std: [0.5]}"
    )
    assert_is(cli("pool", "--config", "all.yaml"), model, pixels(own_processor()))
    assert assumed("pool", Path("all.yaml")) == {}

    save("out/checkpoint-10", vit())
    Path("some.yaml").write_text("configure: {mean: [0.1], std: [0.2]}")
    rest = {"input_size": 32, "crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bilinear"}
    assert assumed("out/checkpoint-10", Path("some.yaml")) == rest
    own_processor().save_pretrained("out")
    assert assumed("out/checkpoint-10", Path("some.yaml")) == {}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE}),
        ("ViT", {"size": SQUARE, "do_rescale": False, "image_mean": [120.0] * 3, "image_std": [60.0] * 3}),
        ("Levit", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
    ],
)
def test_a_familys_own_pixels_are_released(hub, kind, settings):
    processor = getattr(hf, f"{kind}ImageProcessorPil")(**settings)
    save("out/checkpoint-10", vit(), processor)
    folder = pipeline.run("out", dry_run=True).folder
    actual = pixels(hf.AutoImageProcessor.from_pretrained(folder, backend="pil"))
    torch.testing.assert_close(actual, pixels(processor), rtol=0, atol=1e-5)
    assert ("BGR" in (folder / "README.md").read_text()) == (kind == "MobileViT")


@pytest.mark.slow
@pytest.mark.parametrize(
    "processor",
    [
        hf.MobileViTImageProcessorPil(size={"shortest_edge": 36}, crop_size=SQUARE),
        hf.EfficientNetImageProcessorPil(size=SQUARE, rescale_offset=True, rescale_factor=1 / 127.5),
    ],
)
def test_an_exports_snippet_makes_the_runs_own_pixels(hub, processor):
    pytest.importorskip("onnxruntime")
    save("out/checkpoint-10", vit(), processor)
    card = (pipeline.run("out", dry_run=True, export="onnx").folder / "README.md").read_text()
    snippet = card.partition("### ONNX Runtime")[2]
    PHOTOS[0].save("photo.jpg", "PNG")
    exec(snippet[snippet.index("photo = ") : snippet.index("session = ")], scope := {"np": np, "Image": Image})
    torch.testing.assert_close(torch.from_numpy(scope["pixels"]), pixels(processor)[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"size": {"height": 48, "width": 48}}, "built for 32x32 pixels, and its processor gives 48x48"),
        ({"size": SQUARE, "do_resize": False}, "do_resize=False"),
        ({"size": SQUARE, "do_pad": True, "pad_size": {"height": 48, "width": 48}}, "do_pad=True"),
    ],
)
def test_pixels_that_cannot_be_released_are_refused_by_name(cli, settings, words):
    save("out/checkpoint-10", vit(), hf.ViTImageProcessorPil(**settings))
    run = cli("out")
    assert (run.status, words in " ".join(run.stderr.split())) == (2, True), run.stderr


def test_a_text_tower_is_refused(cli):
    config = hf.SiglipConfig(text_config=TINY, vision_config=TINY | {"image_size": 32})
    for part in (hf.SiglipModel(config), hf.SiglipImageProcessorPil(size=SQUARE)):
        part.save_pretrained("both")
    run = cli("./both")
    assert (run.status, "text tower" in run.stderr) == (2, True)


def lora(model, **settings):
    settings = {"target_modules": ["q_proj"], "modules_to_save": ["classifier"], "init_lora_weights": False} | settings
    return peft.get_peft_model(model, peft.LoraConfig(r=2, **settings))


def test_a_run_of_adapters_is_merged_with_its_new_head(cli):
    vit(hf.ViTModel, num_labels=2).save_pretrained("base")
    model = hf.ViTForImageClassification.from_pretrained(Path("base").absolute(), num_labels=3)
    model = train(lora(model, use_dora=True), own_processor())
    Path("names.txt").write_text("\n".join(NAMES))
    assert_is(run := cli("out", "--labels", "names.txt"), model, pixels(own_processor()))
    texts = [path.read_text() for path in Path(run.json["folder"]).iterdir() if path.suffix in (".md", ".json")]
    assert (run.json["training"]["step"], [text for text in texts if str(Path.cwd()) in text]) == (2, [])


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix != ".md"}


@pytest.mark.slow
def test_an_adapter_on_the_hub_follows_its_bases_commit(cli, hub):
    for part in (vit(), own_processor()):
        part.save_pretrained("base")
    model = lora(vit())
    model.peft_config["default"].base_model_name_or_path = "them/base"
    model.save_pretrained("adapter", save_embedding_layers=False)
    hub.add("them/base", files_of("base"), sha="c" * 40)
    hub.add("them/adapter", files_of("adapter"))
    # The adapter has its own head, to which the names of the base need not apply.
    assert_is(run := cli("them/adapter"), model, pixels(own_processor()), ["LABEL_0", "LABEL_1", "LABEL_2"])
    assert "c" * 40 in (card := Path(run.json["folder"], "README.md").read_text())
    assert ("base_model: them/base\n" in card, "| LoRA rank |" in card) == (True, True)
    hub.add("them/base", files_of("base"), sha="d" * 40)
    assert "d" * 40 in Path(cli("them/adapter").json["folder"], "README.md").read_text()
    assert assumed("them/adapter")["mean"] == [0.1, 0.2, 0.3]

    settings = json.loads(Path("adapter/adapter_config.json").read_text()) | {"base_model_name_or_path": "base"}
    hub.add("them/prying", files_of("adapter") | {"adapter_config.json": json.dumps(settings).encode()})
    assert "neither a folder that it may use" in " ".join(cli("them/prying").stderr.split())


def test_an_adapter_with_the_names_of_transformers_4_is_merged(cli):
    for part in (vit(), own_processor()):
        part.save_pretrained("base")
    tensors, weights = {}, load_file("base/model.safetensors")
    for n, scale in enumerate((2, 5)):
        layer, a, b = f"vit.encoder.layer.{n}.attention.attention.value", torch.randn(2, 16) / 9, torch.randn(16, 2)
        tensors |= {f"base_model.model.{layer}.lora_A.weight": a, f"base_model.model.{layer}.lora_B.weight": b}
        weights[f"{layer}.weight"] += scale * b @ a
    vit().save_pretrained("expected")
    save_file(weights, "expected/model.safetensors")
    Path("old").mkdir()
    save_file(tensors, "old/adapter_model.safetensors")
    settings = {"peft_type": "LORA", "base_model_name_or_path": "base", "r": 2, "lora_alpha": 4}
    settings |= {"target_modules": ["value"], "alpha_pattern": {"1.attention.attention.value": 10}}
    Path("old/adapter_config.json").write_text(json.dumps(settings))
    assert_is(cli("./old"), hf.ViTForImageClassification.from_pretrained("expected"), pixels(own_processor()))


@pytest.mark.slow
def test_an_adapter_of_a_timm_model_is_merged(cli):
    model, inputs = wrapped()
    (model := lora(model, target_modules=["conv2"], modules_to_save=["fc"])).save_pretrained("adapter")
    assert_is(cli("./adapter", "--format", "timm"), model, inputs, ["LABEL_0", "LABEL_1", "LABEL_2"])


@pytest.mark.parametrize("fault", ["surplus", "lacking", "headless", "code"])
def test_an_adapter_that_is_not_wholly_accounted_for_is_refused(cli, fault):
    vit(hf.ViTModel).save_pretrained("base")
    base = hf.ViTForImageClassification.from_pretrained("base")
    lora(base, modules_to_save=None if fault == "headless" else ["classifier"]).save_pretrained("adapter")
    tensors = load_file(file := "adapter/adapter_model.safetensors")
    words = key = next(key for key in tensors if "lora_B" in key)
    if fault == "surplus":
        tensors[words := key.replace("q_proj", "k_proj")] = torch.ones(16, 2)
    elif fault == "lacking":
        del tensors[key]
    elif fault == "code":
        config, words = Path("adapter/adapter_config.json"), "megatron_config"
        config.write_text(json.dumps(json.loads(config.read_text()) | {words: {"a": 1}}))
    else:
        words = "modules_to_save"
    save_file(tensors, file)
    run = cli("./adapter")
    assert (run.status, words in run.stderr) == (2, True), run.stderr
