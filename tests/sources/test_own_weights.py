"""`run` on a checkpoint or a run's folder."""

import argparse
import json
import re
from pathlib import Path

import pytest
import timm
import torch
import transformers
import yaml
from huggingface_hub import ModelCard
from PIL import Image
from safetensors.torch import save_file
from yacs.config import CfgNode

import pipeline
from tests.support import logs, micro, outside
from tests.support.cards import run_snippets
from tests.support.loopback import USER

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
TREES = ["oak", "elm", "ash"]


def net(seed=0, **settings):
    return micro.randomised(micro.NAME, seed, **{"num_classes": 3} | settings)


def loaded(run):
    assert run.status == 0, run.stderr
    return transformers.AutoModelForImageClassification.from_pretrained(run.json["folder"])


def assert_is(run, model, pixels=PIXELS):
    with torch.no_grad():
        torch.testing.assert_close(loaded(run)(pixels).logits, model(pixels), rtol=0, atol=1e-4)


def card(run):
    return Path(run.json["folder"], "README.md").read_text()


@pytest.fixture
def trees(hub):
    Path("trees.txt").write_text("\n".join(TREES))
    save_file(net().state_dict(), "trees.safetensors")
    return "trees.safetensors", "--arch", micro.BARE


@pytest.fixture
def swin_run(hub):
    """As the original repo saves one: its own names, and patches merged at the end of a stage."""

    def original(model):
        state = model.state_dict() | dict(model.named_buffers())
        moved = {
            re.sub(r"(\d)\.downsample", lambda m: f"{int(m[1]) - 1}.downsample", key): t for key, t in state.items()
        }
        return {key.replace("head.fc", "head"): t for key, t in moved.items()}

    shape = {"EMBED_DIM": 16, "DEPTHS": [2, 2, 2], "NUM_HEADS": [1, 2, 4], "WINDOW_SIZE": 4}
    config = {
        "MODEL": {"TYPE": "swin", "NAME": "mine", "SWIN": shape},
        "DATA": {"IMG_SIZE": 64},
        "TEST": {"CROP": True},
    }
    Path("exp").mkdir()
    Path("exp/log_rank0.txt").write_text(logs.vmamba())
    for epoch in range(4):
        content = {"model": original(net(epoch)), "model_ema": original(net(10 + epoch)), "epoch": epoch}
        torch.save(content | {"config": CfgNode(config)}, f"exp/ckpt_epoch_{epoch}.pth")
    return "exp"


@pytest.mark.parametrize(
    ("source", "asked", "kind", "epoch"),
    [
        ("", None, "ema", 3),
        ("", "raw", "raw", 2),
        ("/ckpt_epoch_1.pth", "best", "raw", 1),
        ("/ckpt_epoch_1.pth", "ema", "ema", 1),
    ],
)
def test_a_run_releases_the_weights_that_are_asked_for(source, asked, kind, epoch, swin_run, cli):
    run = cli(swin_run + source, *(["--weights", asked] if asked else []))
    assert_is(run, net(epoch + 10 * (kind == "ema")))
    score = (logs.EMA if kind == "ema" else logs.RAW)[epoch]
    assert [run.json["training"][key] for key in ("weights", "step", "score")] == [kind, epoch, score]
    assert (f"saved at epoch {epoch}" in card(run), "moving average (EMA)" in card(run)) == (True, kind == "ema")
    assert "](curves.png)" in card(run)
    processor = json.loads(Path(run.json["folder"], "preprocessor_config.json").read_text())
    assert processor["size"] == {"shortest_edge": 73}  # the original loader's 256/224, and not timm's 71
    assert "does not record its interpolation;" in run.json["notes"][0]


def test_a_second_run_imports_no_torch_and_a_longer_run_is_noticed(swin_run, cli):
    first = cli(swin_run)
    script = "import sys, pipeline; pipeline.run('exp'); print('torch' in sys.modules)"
    assert outside.python("-c", script).stdout.split() == ["False"]
    assert str(Path.cwd()) not in Path(first.json["folder"], "release.json").read_text() + card(first)
    Path("exp/log_rank0.txt").write_text(logs.vmamba().replace("41.500", "99.000"))
    assert cli(swin_run).json["training"]["step"] == 1


def test_best_is_an_error_where_nothing_is_scored(swin_run, cli):
    Path("exp/log_rank0.txt").unlink()
    assert "best weights are unknown" in cli(swin_run, "--weights", "best").json["error"]["cause"]
    assert_is(cli(swin_run), net(3))


def test_without_an_architecture_those_that_fit_are_suggested(cli):
    torch.save(
        {f"module.net.{key}": t for key, t in micro.randomised("test_resnet", num_classes=5).state_dict().items()},
        "w.pth",
    )
    error = cli("w.pth").json["error"]
    assert (error["status"], error["remedy"]) == (
        2,
        "Give --arch with a timm name. Its keys and shapes fit: test_resnet.",
    )
    torch.save({"features.weight": torch.ones(2)}, "odd.pth")
    assert "does not fit resnet18" in cli("odd.pth", "--arch", "resnet18").json["error"]["cause"]


def test_nothing_is_inherited_and_placeholders_are_not_pushed_unnoticed(cli, push, hub, token):
    save_file(net(num_classes=1000).state_dict(), "mine.safetensors")
    args = ("mine.safetensors", "--arch", micro.NAME, "--config", micro.STATED)
    built = cli(*args, "--dry-run")
    data = ModelCard(card(built)).data
    assert (loaded(built).config.id2label[0], built.json["evaluate"]) == ("LABEL_0", None)
    assert (data.license, data.base_model, data.datasets) == (None, None, None)
    refused = [cli(*args), push(folder=built.json["folder"]), cli(*args, "--labels", "none", "--public")]
    assert ([run.status for run in refused], hub.writes) == ([1, 1, 1], [])
    assert cli(*args, "--labels", "none").json["publish"]["repo"] == f"{USER}/mine"
    named = cli(*args, "--labels", "ImageNet-1k", "--license", "cc0-1.0", "--skip", "evaluate", "--dry-run")
    assert (loaded(named).config.id2label[1], ModelCard(card(named)).data.license) == (
        "goldfish, Carassius auratus",
        "cc0-1.0",
    )


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("--labels", "imagenet-1k"), "3 outputs, and --labels has 1,000"),
        (("--labels", "absent.txt"), "is no file"),
        (("--weights", "ema"), "holds no ema weights"),
        (("--in-chans", 0), "cannot be 0"),
    ],
)
def test_bad_options(args, cause, trees, cli):
    run = cli(*trees, *args)
    assert (run.status, Path("releases").exists()) == (2, False)
    assert cause in run.json["error"]["cause"]


def test_a_pretrained_tag_has_no_ema_to_fall_back_from(cli):
    assert cli(micro.NAME, "--weights", "ema").status == 2


def test_a_recipe_overrides_the_preprocessing(trees, cli):
    Path("r.yaml").write_text("configure:\n  mean: [0.5]\n  crop_mode: squash\n  crop_pct: 1\n")
    run = cli(*trees, "--labels", "trees.txt", "--config", "r.yaml")
    processor = json.loads(Path(run.json["folder"], "preprocessor_config.json").read_text())
    assert (processor["image_mean"], processor["size"]) == ([0.5] * 3, {"height": 64, "width": 64})
    Path("r.yaml").write_text("configure.std: [0.5, 0.5]")
    assert "2 values for 3 channels" in cli(*trees, "--config", "r.yaml").json["error"]["cause"]
    assert "does not record its input\\_size, interpolation, std" in card(run)


@pytest.mark.parametrize("place", ["url", "hub"])
def test_a_checkpoint_from_elsewhere(place, trees, cli, hub):
    hub.add(
        "them/trees", {"sub/w.safetensors": Path(trees[0]).read_bytes(), "README.md": b"---\nlicense: cc-by-4.0\n---\n"}
    )
    where = (
        f"{hub.url}/them/trees/resolve/main/sub/w.safetensors?key=SECRET"
        if place == "url"
        else "hf://them/trees/sub/w.safetensors"
    )
    run = cli(where, *trees[1:], "--labels", "trees.txt")
    assert_is(run, net())
    assert ModelCard(card(run)).data.license == (None if place == "url" else "cc-by-4.0")
    assert "SECRET" not in run.stderr + card(run) + Path(run.json["folder"], "release.json").read_text()
    assert "https" in cli("http://example.invalid/w.pth").json["error"]["remedy"]


@pytest.mark.parametrize(("channels", "format"), [(1, "transformers"), (4, "timm")])
def test_in_chans_adapts_the_convolution_and_the_processor(channels, format, trees, cli):
    run = cli(*trees, "--labels", "trees.txt", "--in-chans", channels)
    overlay = {"file": trees[0], "num_classes": 3}
    by_timm = timm.create_model(micro.NAME, True, pretrained_cfg_overlay=overlay, in_chans=channels).eval()
    assert_is(run, by_timm, PIXELS.repeat(1, 2, 1, 1)[:, :channels])
    assert (run.json["format"], Path(run.json["folder"]).name) == (format, f"trees-{channels}ch")
    text = card(run).replace(f'trees-{channels}ch"', f'releases/trees-{channels}ch"')
    assert run_snippets(text)[0]["inputs"].pixel_values.shape == (1, channels, 64, 64)


def test_a_grayscale_model_is_scored_on_gray_photos(cli, photo_folder):
    run = cli(micro.NAME, "--in-chans", 1, "--dataset", photo_folder)
    assert (run.json["evaluate"]["images"], ModelCard(card(run)).data.license) == (12, "mit")
    assert loaded(run).config.id2label[1].startswith("goldfish")


def test_num_classes_drops_a_background_class_or_makes_an_untrained_head(trees, cli, photo_folder):
    with_background = net(num_classes=1001)
    save_file(with_background.state_dict(), "tf.safetensors")
    run = cli(
        "tf.safetensors",
        *trees[1:],
        "--num-classes",
        1000,
        "--labels",
        "imagenet-1k",
        "--dataset",
        photo_folder,
        "--harder-photos",
    )
    assert_is(run, lambda pixels: with_background(pixels)[:, 1:])
    assert run.json["evaluate"]["images"] == 12

    fresh = cli(micro.NAME, "--num-classes", 3, "--labels", "trees.txt", "--dataset", photo_folder)
    assert (list(loaded(fresh).config.id2label.values()), fresh.json["evaluate"]) == (TREES, None)
    assert "**The head is untrained" in card(fresh)


def test_an_openmmlab_classifier_brings_its_classes_and_its_normalisation(cli):
    model = micro.randomised("resnet18", num_classes=3)
    state = {("head." if key.startswith("fc.") else "backbone.") + key: t for key, t in model.state_dict().items()}
    config = (
        "data_preprocessor = dict(mean=[127.5, 127.5, 127.5], std=[51.0, 51.0, 51.0], to_rgb=True)\n"
        "test_pipeline = [dict(type='ResizeEdge', scale=256, edge='short'), dict(crop_size=224, type='CenterCrop')]"
    )
    torch.save({"state_dict": state, "meta": {"epoch": 2, "cfg": config, "dataset_meta": {"classes": TREES}}}, "mm.pth")
    run = cli("mm.pth", "--arch", "resnet18")
    assert_is(run, model)
    processor = json.loads(Path(run.json["folder"], "preprocessor_config.json").read_text())
    wanted = {"image_mean": [0.5] * 3, "image_std": [0.2] * 3, "size": {"shortest_edge": 256}, "resample": 2}
    assert ({key: processor[key] for key in wanted}, loaded(run).config.id2label[2]) == (wanted, "ash")


def test_a_trainers_vit_keeps_the_epsilon_that_timm_cannot_hold(cli):
    shape = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "image_size": 64,
    }
    models = {}
    for step in (30, 40):
        models[step] = transformers.ViTForImageClassification(
            transformers.ViTConfig(**shape, id2label=dict(enumerate(TREES)))
        ).eval()
        models[step].save_pretrained(f"out/checkpoint-{step}")
        Path(f"out/checkpoint-{step}/trainer_state.json").write_text(logs.trainer())
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained("out")
    run = cli("out")
    assert_is(run, lambda pixels: models[30](pixels).logits)
    assert (run.json["training"]["checkpoint"], loaded(run).config.layer_norm_eps) == (
        "checkpoint-30/model.safetensors",
        1e-12,
    )
    pipeline.collect("out", "kept")
    assert transformers.AutoConfig.from_pretrained("kept/best_raw_iter_30").id2label[0] == "oak"


@outside.needs_photos
def test_a_real_training_with_timms_saver_goes_from_its_folder_to_a_release(cli, hub, token):
    for synset, name in zip(sorted(outside.PHOTOS.iterdir())[:3], TREES, strict=True):
        photo = Image.open(next(synset.iterdir())).convert("RGB")
        for n in range(8):
            Path("data", name).mkdir(parents=True, exist_ok=True)
            photo.rotate(45 * n).save(f"data/{name}/{n}.jpg")
    args = {
        "model": "test_resnet",
        "num_classes": 3,
        "img_size": 96,
        "mean": [0.4] * 3,
        "std": [0.3] * 3,
        "crop_pct": 1.0,
    }
    dataset = timm.data.ImageDataset(
        "data",
        transform=timm.data.create_transform(
            96, mean=args["mean"], std=args["std"], crop_pct=1.0, interpolation="bicubic"
        ),
    )
    pixels, truths = next(iter(torch.utils.data.DataLoader(dataset, 24)))
    Path("names.json").write_text(json.dumps(dataset.reader.class_to_idx))
    Path("run").mkdir()
    Path("run/args.yaml").write_text(yaml.safe_dump(args))

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    saver = timm.utils.CheckpointSaver(
        model, optimizer, argparse.Namespace(**args), checkpoint_dir="run", max_history=2
    )
    logits = []
    for epoch in range(6):
        for _ in range(6):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model.train()(pixels), truths if epoch < 4 else truths.roll(8))
            loss.backward()  # on wrong labels in the end, so that the last epoch is not the best
            optimizer.step()
        logits.append(model.eval()(pixels).detach())
        top1 = timm.utils.accuracy(logits[-1], truths)[0].item()
        timm.utils.update_summary(epoch, {"loss": loss.item()}, {"top1": top1}, "run/summary.csv", lr=0.01)
        best, best_epoch = saver.save_checkpoint(epoch, top1)

    Path("r.yaml").write_text("evaluate.min_images: 24")
    run = cli("run", "--labels", "names.json", "--dataset", "data", "--config", "r.yaml", "--license", "mit")
    assert_is(run, lambda _: logits[best_epoch], pixels)
    assert (run.json["training"]["step"], run.json["evaluate"]["top1"]) == (best_epoch, pytest.approx(best, abs=1e-2))
    assert best_epoch < 5
    files = hub.repos[f"{USER}/run"].files
    assert files["curves.png"].startswith(b"\x89PNG")
    assert json.loads(files["config.json"])["label2id"] == {"ash": 0, "elm": 1, "oak": 2}


def test_a_timm_name_does_not_mean_its_own_release_in_the_working_directory(cli):
    runs = [cli(micro.NAME, "--skip", "evaluate", "--out", ".") for _ in range(2)]
    assert [(run.status, run.json["revision"]) for run in runs] == [(0, "a" * 40)] * 2


def test_without_a_log_the_savers_own_best_is_taken(cli):
    Path("run").mkdir()
    for name, seed in (("model_best", 1), ("last", 2)):
        weights = {"state_dict": net(seed).state_dict(), "state_dict_ema": net(10 + seed).state_dict()}
        torch.save(weights | {"arch": micro.BARE, "epoch": seed, "version": 2}, f"run/{name}.pth.tar")
    run = cli("run", "--weights", "best")
    assert_is(run, net(11))
    assert (run.json["training"]["score"], "by its name" in run.json["notes"][0]) == (None, True)


@pytest.mark.parametrize(("args", "kind"), [({}, "ema"), ({"model_ema_force_cpu": True}, "raw")])
def test_timms_summary_scores_the_ema_and_a_half_written_file_is_left_out(args, kind, cli):
    Path("run").mkdir()
    Path("run/summary.csv").write_text(logs.summary())
    for epoch in (2, 3):
        weights = {"state_dict": net(epoch).state_dict(), "state_dict_ema": net(10 + epoch).state_dict()}
        torch.save(weights | {"args": argparse.Namespace(model=micro.BARE, **args)}, f"run/checkpoint-{epoch}.pth.tar")
    Path("run/last.pth.tar").write_bytes(Path("run/checkpoint-3.pth.tar").read_bytes()[:999])
    run = cli("run")
    assert_is(run, net(12 if kind == "ema" else 2))
    assert (run.json["training"]["weights"], run.json["training"]["score"]) == (kind, logs.RAW[2])
    assert "Left out: last.pth.tar" in run.stderr
    assert cli("run", "--weights", "raw").json["training"]["score"] == (None if kind == "ema" else logs.RAW[2])


def test_a_release_is_audited_against_its_checkpoint(swin_run, trees, cli, command):
    folder = cli(swin_run, "--labels", "trees.txt").json["folder"]
    audits = [
        command("verify", folder, "--against", swin_run, "--labels", "trees.txt", "--weights", w)
        for w in ("ema", "raw")
    ]
    assert [audit.json["checks"][0]["ok"] for audit in audits] == [True, False]
    assert audits[0].status == 0


def test_another_writers_log_beside_a_file_is_not_credited_to_it(swin_run, cli):
    Path("exp/log_rank0.txt").unlink()
    Path("exp/summary.csv").write_text(logs.summary())
    run = cli("exp/ckpt_epoch_1.pth")
    assert (run.json["training"]["score"], "curves.png" in card(run)) == (None, False)


def test_two_classes_without_names_pass_the_labels_check(cli):
    save_file(net(num_classes=2).state_dict(), "two.safetensors")
    run = cli("two.safetensors", "--arch", micro.BARE, "--labels", "none")
    assert loaded(run).config.id2label == {0: "LABEL_0", 1: "LABEL_1"}
