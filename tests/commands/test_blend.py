"""`blend`, of each kind of input."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pipeline
from pipeline.release.card_text import escape, split
from tests.support import micro, outside
from tests.support.ncnn_files import UPSCALER, classifier, upscaler


@pytest.fixture
def pair(hub, tmp_path):
    return upscaler(tmp_path / "a.param", 0)[1], upscaler(tmp_path / "b.param", 1)[1]


def test_ncnn_is_mixed_in_fp32_stored_as_it_was_and_released_with_its_parents(pair, cli):
    before = {path: path.read_bytes() for path in Path().glob("?.*")}
    script = (
        "import sys, pipeline; pipeline.blend('a.param', 'b.param', alpha=0.3, out='mix.param');"
        "assert 'torch' not in sys.modules"
    )
    outside.python("-c", script)
    for got, a, b, kind in zip(pipeline.read_ncnn("mix.param").blobs(), *pair, ("f2", "f4", "f2"), strict=True):
        np.testing.assert_array_equal(got.array, (np.float32(0.3) * a + np.float32(0.7) * b).astype(kind))
        assert got.storage == {"f2": "fp16", "f4": "raw"}[kind]
    assert {path: path.read_bytes() for path in before} == before
    card = Path(cli("mix.param").json["folder"], "README.md").read_text()
    assert "| a.param | 0.3 |" in card
    assert "| b.param | 0.7 |" in card

    shutil.copy("a.bin", "mix.bin")
    assert cli("mix.param").json["blend"] is None


def test_the_ends_are_the_parents_bytes_and_an_earlier_blend_is_replaced(pair):
    for alpha, parent in ((1, "a.bin"), (0, "b.bin")):
        pipeline.blend("a.param", "b.param", alpha=alpha, out="mix.param")
        assert Path("mix.bin").read_bytes() == Path(parent).read_bytes()


def test_storages_that_differ_give_fp32_and_names_and_spelling_do_not_count(pair, tmp_path):
    respelled = (
        UPSCALER.replace(" a ", " first ").replace("conv2", "other").replace("6=60", "3=1 6=60 -23330=4,3,8,8,12")
    )
    upscaler(tmp_path / "b.param", 1, "fp32", respelled)
    pipeline.blend("a.param", "b.param", alpha=1, out="mix.param")
    first = pipeline.read_ncnn("mix.param").blobs()[0]
    assert first.storage == "fp32"
    np.testing.assert_array_equal(first.array, pair[0][0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"text": UPSCALER.replace("0.100000", "0.2")},
            "activation_params of layer 2, conv1, is [0.1] in A, and [0.2]",
        ),
        ({"text": UPSCALER.replace("1 1 b output", "1 1 a output")}, "the input of layer 4, up,"),
        ({"text": UPSCALER.replace("4 4", "5 5") + "ReLU r 1 1 output z"}, "A has 4 layers, and B 5"),
        ({"storage": "int8"}, "conv1 of B is in int8"),
    ],
)
def test_ncnn_without_meaning_is_refused_with_the_first_difference(settings, message, pair, tmp_path, command):
    upscaler(tmp_path / "b.param", **settings)
    run = command("blend", "a.param", "b.param", "--alpha", 0.5, "--out", "mix.param")
    assert run.status == 2
    assert message in run.stderr
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("b", "alpha", "out", "message"),
    [
        ("b.param", 1.5, "mix.param", "from 0 to 1"),
        ("b.param", "nan", "mix.param", "from 0 to 1"),
        ("b.param", 0.5, "b.param", "its own input"),
        ("b.param", 0.5, "mine.param", "mine.bin exists"),
        ("b.param", 0.5, "mix.pth", "Give --out a .param"),
        ("c.param", 0.5, "mix.param", "does not exist"),
        ("mine.bin", 0.5, "mix.param", "of the kind 'checkpoint'"),
    ],
)
def test_bad_usage_writes_nothing(b, alpha, out, message, pair, tmp_path, command):
    Path("mine.bin").write_text("mine")
    run = command("blend", "a.param", b, "--alpha", alpha, "--out", out)
    assert run.status == 2
    assert message in run.stderr
    assert len(list(tmp_path.iterdir())) == 5


@outside.needs_photos
def test_the_two_waifu2x_models_blend_into_one_that_runs(tmp_path):
    a, b = sorted(outside.PHOTOS.parent.glob("ncnn/waifu2x*.param"))
    pipeline.blend(a, b, alpha=0.5, out=tmp_path / "mix.param")
    image = {"Input1": np.linspace(0, 1, 3 * 32 * 32).reshape(3, 32, 32)}
    left, right, mixed = (pipeline.read_ncnn(one).run(image)["Eltwise4"] for one in (a, b, tmp_path / "mix.param"))
    assert mixed.shape == (3, 36, 36)
    assert np.isfinite(mixed).all()
    assert min(np.abs(mixed - parent).max() for parent in (left, right)) > 1e-3


def test_each_tensor_keeps_its_type_and_the_ends_are_exact(hub):
    a = {"half": torch.tensor([6e4, 1]).half(), "mixed": torch.tensor([1.0]).bfloat16(), "odd": torch.tensor([-0.0, 1])}
    b = {
        "half": torch.tensor([6e4, 2]).half(),
        "mixed": torch.tensor([2.0]).half(),
        "odd": torch.tensor([torch.inf, 3]),
    }
    for name, state, count in (("a", a, 5), ("b", b, 9)):
        torch.save(
            {f"module.{k}": t for k, t in state.items()} | {"num_batches_tracked": torch.tensor(count)}, f"{name}.pt"
        )
    pipeline.blend("a.pt", "b.pt", alpha=0.25, out="mix.safetensors")
    assert {key: (tensor.dtype, tensor.tolist()) for key, tensor in load_file("mix.safetensors").items()} == {
        "half": (torch.float16, [6e4, 1.75]),
        "mixed": (torch.float32, [1.75]),
        "odd": (torch.float32, [torch.inf, 2.5]),
        "num_batches_tracked": (torch.int64, 9),
    }
    pipeline.blend("a.pt", "b.pt", alpha=1, out="mix.safetensors")
    assert load_file("mix.safetensors")["odd"].numpy().tobytes() == a["odd"].numpy().tobytes()


_ONE = {"w": torch.ones(2)}


@pytest.mark.parametrize(
    ("b", "message"),
    [
        ({"state_dict": {"w": torch.ones(3)}}, r"the shape of w is \(2,\) in A, and \(3,\) in B"),
        ({"state_dict": _ONE | {"v": torch.ones(1)}}, "the shape of v is absent in A"),
        ({"state_dict": {"w": torch.ones(2, dtype=torch.int8)}}, "w is in 8 bits"),
        ({"state_dict": _ONE, "meta": {"CLASSES": ["dog", "cat"]}}, "the class 0 is 'cat' in A, and 'dog' in B"),
        ({"state_dict": _ONE, "args": Namespace(model="resnet26")}, "architecture is 'resnet18' in A"),
        ({"state_dict": _ONE, "args": Namespace(mean=[0.1])}, r"the mean is \[0.5\] in A"),
    ],
)
def test_checkpoints_without_meaning_are_refused(b, message, hub):
    args = Namespace(model="resnet18", mean=[0.5])
    torch.save({"state_dict": _ONE, "meta": {"CLASSES": ["cat", "dog"]}, "args": args}, "a.pth")
    torch.save(b, "b.pth")
    with pytest.raises(pipeline.InputError, match=message):
        pipeline.blend("a.pth", "b.pth", alpha=0.5, out="mix.pth")


def test_a_blend_of_checkpoints_is_released_with_the_runs_preprocessing_and_no_score(hub):
    states = [micro.randomised(micro.BARE, seed).state_dict() for seed in range(4)]
    args = Namespace(model=micro.BARE, mean=[0.25] * 3)
    for name, raw, ema in (("a", *states[:2]), ("b", *states[2:])):
        torch.save({"epoch": 3, "args": args, "state_dict": raw, "state_dict_ema": ema}, f"{name}.pth")
    pipeline.blend("a.pth", "b.pth", alpha=0.5, out="mix.pth")
    result = pipeline.run("mix.pth", weights="ema", labels="imagenet-1k", skip=["evaluate"])
    wanted = (states[1]["head.fc.bias"] + states[3]["head.fc.bias"]) / 2
    assert torch.equal(load_file(result.folder / "model.safetensors")["classifier.bias"], wanted)
    assert json.loads((result.folder / "preprocessor_config.json").read_text())["image_mean"] == [0.25] * 3
    assert (result.training.step, [parent.name for parent in result.blend.parents]) == (None, ["a.pth", "b.pth"])


def test_a_blend_of_releases_is_released_under_their_common_licence(micro_release, other_release, hub):
    shutil.copytree(other_release, "other")
    pipeline.blend(micro_release, "other", alpha=0.75, out="soup")
    folder = pipeline.run("soup", skip=["evaluate"]).folder
    a, b, mixed = (load_file(Path(one, "model.safetensors")) for one in (micro_release, "other", folder))
    assert torch.equal(mixed["classifier.weight"], 0.75 * a["classifier.weight"] + 0.25 * b["classifier.weight"])
    card = (folder / "README.md").read_text()
    assert f"| {escape(micro.NAME)} | 0.75 |" in card
    assert "| other | 0.25 |" in card
    assert split(card.encode()).metadata["license"] == "mit"

    config = json.loads(Path("other/config.json").read_text())
    swapped = config["id2label"] | {"1": config["id2label"]["2"], "2": config["id2label"]["1"]}
    for change, message in (({"id2label": swapped}, "class 1 is 'goldfish"), ({"hidden_act": "relu"}, "hidden_act")):
        Path("other/config.json").write_text(json.dumps(config | change))
        with pytest.raises(pipeline.InputError, match=message):
            pipeline.blend(micro_release, "other", alpha=0.75, out="soup")

    Path("other/config.json").write_text(json.dumps(config | {"id2label": swapped}))
    with pytest.raises(pipeline.InputError, match="class 1 is 'goldfish"):  # also where only the weights are named
        pipeline.blend(micro_release / "model.safetensors", "other/model.safetensors", alpha=0.5, out="mix.pth")


def test_a_blend_of_two_tags_keeps_their_labels_and_terms_and_no_licence_that_they_do_not_share(hub):
    other = micro.MORE[0]
    micro.serve(
        hub, other, micro.randomised(other, 5), card=b"---\nlicense: cc-by-nc-4.0\nextra_gated_prompt: x\n---\n"
    )
    pipeline.blend(micro.NAME, other, alpha=0.5, out="soup")
    folder = pipeline.run("soup", skip=["evaluate"]).folder
    metadata = split((folder / "README.md").read_bytes()).metadata
    assert (metadata.get("license"), metadata["extra_gated_prompt"]) == (None, "x")
    assert (metadata["base_model"], metadata["datasets"]) == (
        [f"timm/{micro.NAME}", f"timm/{other}"],
        ["ILSVRC/imagenet-1k"],
    )


def test_ncnn_releases_keep_their_labels_and_blend_only_in_one_order(hub, tmp_path):
    for name, order in (("a", "x\ny\nz"), ("b", "x\nz\ny")):
        Path("names.txt").write_text(order)
        pipeline.run(classifier(tmp_path / f"{name}.param"), labels="names.txt")
    again = pipeline.run("releases/a", out="again").folder
    assert (again / "labels.txt").read_text() == "x\ny\nz\n"
    with pytest.raises(pipeline.InputError, match="the class 1 is 'y' in A, and 'z' in B"):
        pipeline.blend("releases/a", "releases/b", alpha=0.5, out="mix.param")


def test_parents_of_one_name_are_told_apart(hub):
    for run in ("first", "second"):
        Path(run).mkdir()
        torch.save(_ONE, f"{run}/last.pth")
    done = pipeline.blend("first/last.pth", "second/last.pth", alpha=0.5, out="mix.pth")
    assert [parent.name for parent in done.parents] == ["first/last.pth", "second/last.pth"]
