import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from torchvision import transforms

import pipeline
from pipeline import recipe
from pipeline.core.cache import Cache
from pipeline.recipe import Configure
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import class_folders, recorded, resolving
from pipeline.training import checkpoint
from pipeline.training.run_folder import Run
from tests.support import micro

BICUBIC, BILINEAR = transforms.InterpolationMode.BICUBIC, transforms.InterpolationMode.BILINEAR
IMAGENET = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
HALVES = [0.5] * 3, [0.5] * 3
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 419, 3), dtype=np.uint8))
TIMM = {"model": "resnet18", "class_map": "", "dataset": "", "gp": None, "interpolation": ""}
TIMM |= dict.fromkeys(("img_size", "input_size", "crop_pct", "mean", "std"))
CONVNEXT = {"model": "convnext_tiny", "head_init_scale": 1.0, "imagenet_default_mean_and_std": True, "crop_pct": None}
TORCHVISION = {"model": "resnet18", "val_resize_size": 232, "val_crop_size": 176, "interpolation": "bilinear"}
LOAD = "dict(type='LoadImageFromFile')"
CROP = "dict(type='ResizeEdge', scale=256, edge='short'), dict(type='CenterCrop', crop_size=224)"
POOL = "dict(type='GlobalAveragePooling')"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record_of(settings=None, path="c.pth", **entries):
    torch.save({"state_dict": {"fc.weight": torch.zeros(3, 2)}} | entries, path)
    return recorded.of(checkpoint.read(Path(path)), Run.around(Path(path)), Configure(**settings or {}))


def mm(backbone="type='ResNet', depth=50", neck=POOL, head="type='LinearClsHead'", steps=CROP, to_rgb=", to_rgb=True"):
    config = (
        f"data_preprocessor = dict(mean=[127.5, 127.5, 127.5], std=[127.5, 127.5, 127.5]{to_rgb})\n"
        f"model = dict(type='ImageClassifier', backbone=dict({backbone}), neck={neck}, head=dict({head}))\n"
        "train_pipeline = [dict(type='ResizeEdge', scale=999), dict(type='CenterCrop', crop_size=99)]\n"
        f"val_dataloader = dict(dataset=dict(pipeline=[{LOAD}, {steps}, dict(type='PackInputs')]))\n"
    )
    return {"meta": {"cfg": config}}


def mmcls(size):
    steps = f"{LOAD}, dict(type='Resize', size={size}), dict(type='CenterCrop', crop_size=224), norm"
    norm = "dict(type='Normalize', mean=[127.5, 127.5, 127.5], std=[127.5, 127.5, 127.5])"
    return {"meta": {"config": f"norm = {norm}\ndata = dict(val=dict(pipeline=[{steps}]))"}}


def swin(size, crop, interpolation="bicubic", **section):
    data = {"IMG_SIZE": size, "INTERPOLATION": interpolation}
    return {"config": {"MODEL": {"TYPE": "swin", "SWIN": section}, "DATA": data, "TEST": {"CROP": crop}}}


def args(base, **others):
    return {"args": argparse.Namespace(**base | others)}


@pytest.mark.parametrize(
    ("entries", "resize", "interpolation", "crop", "normalisation"),
    [
        (args(CONVNEXT, input_size=384), (384, 384), BICUBIC, 384, IMAGENET),
        (args(CONVNEXT, input_size=224, imagenet_default_mean_and_std=False), 256, BICUBIC, 224, HALVES),
        (args({"model": "vit_base_patch16_224"}, input_size=192, eval_crop_ratio=0.9), 213, BICUBIC, 192, IMAGENET),
        (args({"model": "resnet18"}, input_size=384, inat_category="name"), 438, BICUBIC, 384, IMAGENET),
        (args(TORCHVISION), 232, BILINEAR, 176, IMAGENET),
        (args(TORCHVISION, model="inception_v3", weights="DEFAULT"), 232, BILINEAR, 176, HALVES),
        (args({"model": "resnet18"}, cache_dataset=0, lr_step_size=3, test_only=0), 256, BILINEAR, 224, IMAGENET),
        (args(TIMM, model="tv_resnet50"), 256, BILINEAR, 224, IMAGENET),
        (args(TIMM, model="convnext_base.fb_in22k_ft_in1k_384"), 384, BICUBIC, 384, IMAGENET),
        (args(TIMM, model="vit_tiny_patch16_224", crop_pct=0.5), 448, BICUBIC, 224, HALVES),
        (swin(192, True, "nearest"), 219, BILINEAR, 192, IMAGENET),
        (swin(384, False), (384, 384), BICUBIC, 384, IMAGENET),
        (mm(), 256, BILINEAR, 224, HALVES),
        (mm(steps="dict(type='Resize', scale=(96, 64), interpolation='bicubic')"), (64, 96), BICUBIC, (64, 96), HALVES),
        (mmcls((256, -1)), 256, BILINEAR, 224, HALVES),
        (mmcls(256), (256, 256), BILINEAR, 224, HALVES),
    ],
)
def test_the_recorded_preprocessing_gives_the_writers_pixels(entries, resize, interpolation, crop, normalisation):
    found = record_of(**entries).preprocessing
    assert found.keys() == set(PREPROCESSING)
    steps = [transforms.Resize(resize, interpolation), transforms.CenterCrop(crop), transforms.ToTensor()]
    wanted = transforms.Compose([*steps, transforms.Normalize(*normalisation)])(PHOTO)
    torch.testing.assert_close(timm.data.create_transform(**found)(PHOTO), wanted)


def test_what_a_script_may_have_done_in_several_ways_is_not_recorded():
    assert record_of(**args(TIMM, apex_amp=False)).preprocessing.keys() == {"crop_mode", "mean", "std"}
    beit = args({"model": "beit_base_patch16_224"}, imagenet_default_mean_and_std=False, input_size=384, crop_pct=None)
    assert record_of(**beit).preprocessing.keys() == {"input_size", "mean", "std"}
    assert record_of(hyper_parameters={"model_name": "resnet18", "mean": None}).preprocessing == {}


def test_the_test_resolution_still_applies_to_a_timm_run_that_states_no_size():
    wanted = timm.get_pretrained_cfg("resnet18").test_input_size[1:]
    assert record_of({"resolution": "test"}, **args(TIMM)).preprocessing["input_size"] == list(wanted)


@pytest.mark.parametrize(
    ("entries", "architecture", "model_args"),
    [
        (args(TIMM, model="vit_deit_tiny_patch16_224"), "deit_tiny_patch16_224", {}),
        (
            args(TIMM, model="efficientnet_b0", bn_tf=True, gp="max"),
            "efficientnet_b0",
            {"bn_eps": 1e-3, "global_pool": "max"},
        ),
        (args({"model": "deit_small_patch16_LS"}, eval_crop_ratio=1.0), "deit3_small_patch16_224", {}),
        (
            {"hyper_parameters": {"cfg": {"model": {"name": "resnet18", "output_stride": 8}}}},
            "resnet18",
            {"output_stride": 8},
        ),
        (mm("type='ResNet', depth=18, style='caffe', out_indices=(3,)"), "resnet18", {}),
        (mm("type='mmpretrain.ResNetV1d', depth=50, norm_cfg=dict(type='SyncBN')"), "resnet50d", {}),
        (mm("type='ResNet', depth=50, base_channels=128, expansion=2"), "wide_resnet50_2", {}),
        (mm("type='SEResNeXt', depth=50, groups=32, width_per_group=4"), "seresnext50_32x4d", {}),
        (
            mm("type='VisionTransformer', arch='deit-t'", None, "type='VisionTransformerClsHead'"),
            "vit_tiny_patch16_224",
            {},
        ),
        (mm("type='SwinTransformer', arch='s'"), "swin_small_patch4_window7_224", {}),
        (
            mm("type='ConvNeXt', arch='atto', use_grn=True, layer_scale_init_value=0.", None),
            "convnextv2_atto",
            {"conv_mlp": False},
        ),
        (mm("type='TIMMBackbone', model_name='resnet18', output_stride=16"), "resnet18", {"output_stride": 16}),
    ],
)
def test_the_network_gets_timms_name_and_arguments(entries, architecture, model_args):
    assert record_of(**entries)[:2] == (architecture, model_args)
    assert timm.is_model(architecture)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (mm("type='ResNet', depth=50, style='caffe'"), "backbone.style='caffe'"),
        (mm("type='MobileNetV3'", head="type='StackedLinearClsHead', mid_channels=[1024]"), "head.act_cfg"),
        (mm("type='EfficientNet', conv_cfg=None"), "backbone.conv_cfg"),
        (mm("type='ResNet', depth=50, dilations=(1, 1, 2, 4)"), "backbone.dilations"),
        (mm("type='ResNet', depth=50, strides=(1, 2, 2, 1)"), "backbone.strides"),
        (mm("type='ResNet', depth=50, out_indices=(2,)"), "backbone.out_indices"),
        (mm("type='ResNet', depth=50, norm_cfg=dict(type='BN', eps=0.001)"), "backbone.norm_cfg"),
        (mm("type='ResNet', depth=50, unheard_of=1"), "backbone.unheard_of"),
        (mm("type='Res2Net', depth=50"), "backbone.type='Res2Net'"),
        (mm("type='SwinTransformer', stage_cfgs=dict(block_cfgs=dict(window_size=12))"), "input size"),
        (mm("type='TIMMBackbone', model_name='convnext_tiny'"), "backbone.model_name"),
        (mm(neck="dict(type='GeneralizedMeanPooling')"), "neck.type"),
        (mm(head="type='CSRAClsHead'"), "head.type"),
        (mm(to_rgb=", to_rgb=False"), "BGR"),
        (mm(to_rgb=""), "BGR"),
        ({"meta": {"cfg": "model = dict("}}, "cannot be read"),
        (swin(224, True, QK_SCALE=0.5), "QK_SCALE"),
        (args(TIMM, input_img_mode="YCbCr"), "input_img_mode"),
        (args(CONVNEXT, layer_scale_init_value=0), "layer_scale_init_value"),
    ],
)
def test_another_network_is_refused_whatever_the_recipe_says(entries, cause):
    with pytest.raises(pipeline.InputError, match=cause):
        record_of({"arch": "resnet50", "input_size": 224, "crop_pct": 1.0}, **entries)


@pytest.mark.parametrize(
    ("entries", "cause", "settings"),
    [
        (mm(steps="dict(type='EfficientNetCenterCrop', crop_size=224)"), "0.8750", {"input_size": 64, "crop_pct": 1}),
        (mm(steps=CROP.replace("short", "long")), "edge='long'", {"input_size": 224, "crop_pct": 1}),
        (args({"model": "resnet18"}, mean="clip"), "mean='clip'", {"mean": [0.5], "std": [0.5]}),
        (args(TIMM, naflex_loader=True), "naflex_loader", {"input_size": 224, "crop_pct": 1}),
        (args(TORCHVISION, interpolation="nearest-exact"), "nearest-exact", {"interpolation": "nearest"}),
    ],
)
def test_other_pixels_are_refused_until_the_recipe_states_them(entries, cause, settings):
    with pytest.raises(pipeline.InputError, match=cause) as refusal:
        record_of(**entries)
    assert all(f"configure.{key}" in refusal.value.remedy for key in settings)
    assert record_of(settings, **entries).architecture.startswith("resnet")


def test_a_config_is_never_run():
    assert record_of(meta={"cfg": "import os\nx = open('ran', 'w')\nos.mkdir('ran')"}).architecture is None
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        ({"class_to_idx": {"wasp": 2, "ant": 0, "bee": 1}, "classes": ["wasp", "bee", "ant"]}, "ant bee wasp"),
        ({"idx_to_class": {2: "wasp", 0: "ant", 1: "bee"}}, "ant bee wasp"),
        ({"class_to_idx": {"1": 0, "2": 1, "0": 2}}, "1 2 0"),
        ({"id2label": {"1": "bee", "0": "ant"}}, "ant bee"),
        ({"hyper_parameters": {"classes": 2, "class_names": ("b", "a")}}, "b a"),
        ({"class_to_idx": {"ant": 0, "bee": 5}, "labels": [0, 1, 1]}, ""),
    ],
)
def test_class_names_in_a_checkpoint_come_in_the_order_of_the_outputs(entries, wanted):
    assert record_of(**entries).class_names == tuple(wanted.split())


@pytest.mark.parametrize(
    ("file", "document", "entries", "arch", "counts"),
    [
        ("config.yaml", {"model": "yolov8n"}, {}, "resnet18", False),
        ("config.yaml", {"model": "yolov8n"}, {}, None, False),
        ("config.yaml", {}, {"arch": "resnet18"}, None, False),
        ("args.yaml", {"model": "resnet50"}, {"arch": "resnet18"}, None, False),
        ("args.yaml", {"model": "resnet18", "num_classes": 7}, {}, None, False),
        ("args.yaml", {"model": "resnet18", "crop_pct": 1.0}, args({"model": "resnet18"}, crop_pct=0.5), None, False),
        ("args.yaml", {"model": "resnet18", "num_classes": 3}, {}, None, True),
        ("args.yaml", {"model": "resnet18"}, {}, "resnet18.tv_in1k", True),
        ("args.yaml", {"model": "mine", "lr": 0.1}, args({"model": "mine"}, lr=0.1), "resnet18", True),
        ("hparams.yaml", {}, {"pytorch-lightning_version": "2.6"}, "resnet18", True),
    ],
)
def test_a_file_beside_a_checkpoint_counts_only_if_it_belongs_to_it(file, document, entries, arch, counts):
    Path(file).write_text(yaml.safe_dump(document | {"img_size": 640}))
    record = record_of({"arch": arch}, **entries)
    assert record.preprocessing.get("input_size") == ([640, 640] if counts else None)
    assert [note.split()[0] for note in record.notes] == ([] if counts else [file])


def test_one_of_lightnings_checkpoints_finds_the_files_one_folder_up():
    Path("version_0/checkpoints").mkdir(parents=True)
    Path("version_0/hparams.yaml").write_text("model_name: resnet18\nmean: [127.5, 51, 51]\nstd: 51")
    record = record_of(path="version_0/checkpoints/epoch=1.ckpt")
    assert (record.architecture, record.preprocessing) == ("resnet18", {"mean": [0.5, 0.2, 0.2], "std": [0.2]})


def photos(*folders):
    for folder in folders:
        Path("data", folder).mkdir(parents=True)
        Path("data", folder, "a.jpg").touch()
    return Path("data")


@pytest.mark.parametrize("dataset", ["", "torch/image_folder"])
def test_class_folders_are_ordered_as_timms_dataset_orders_them(dataset):
    root = photos("Zebra", "ant", "bee/queen", "class10", "class2", ".ipynb_checkpoints")
    made = timm.data.create_dataset(dataset, str(root))
    assert class_folders.names(root, TIMM | {"dataset": dataset}) == list(getattr(made, "reader", made).class_to_idx)


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        (args(TORCHVISION), ["Zebra", "ant", "bee"]),
        (args(CONVNEXT, data_set="image_folder"), ["Zebra", "ant", "bee"]),
        (swin(224, True), ["Zebra", "ant", "bee"]),
        (args(TIMM), ["ant", "bee", "Zebra"]),
        ({"classes": ["bee", "Zebra", "ant"]}, ["bee", "Zebra", "ant"]),
        (args(TIMM, dataset="hfds/bugs"), "by the dataset hfds/bugs"),
        ({"meta": {"cfg": "train_dataloader = dict(dataset=dict(ann_file='t.txt'))"}}, "by t.txt"),
        ({}, "differently"),
    ],
)
def test_the_settings_within_a_checkpoint_decide_the_order_of_class_folders(entries, wanted):
    record_of(**entries)
    given, cache = recipe.load([], {"configure.labels": str(photos("Zebra", "ant", "bee"))}), Cache()
    found = resolving.identify("c.pth", given, cache)
    if isinstance(wanted, str):
        with pytest.raises(pipeline.InputError, match=wanted):
            resolving.given_labels(found, given, cache)
    else:
        assert [resolving.given_labels(found, given, cache) for _ in range(2)] == [wanted] * 2


def test_a_blend_keeps_the_saved_classes_and_refuses_another_order(hub):
    state = micro.randomised(micro.NAME, num_classes=2).state_dict()
    for name, ant in (("a", 0), ("b", 0), ("c", 1)):
        torch.save(
            {"arch": micro.BARE, "state_dict": state, "class_to_idx": {"bee": 1 - ant, "ant": ant}}, f"{name}.pth"
        )
    pipeline.blend("a.pth", "b.pth", alpha=0.5, out="mix.pth")
    config = json.loads((pipeline.run("mix.pth", skip=["evaluate"]).folder / "config.json").read_text())
    assert config["id2label"] == {"0": "ant", "1": "bee"}
    with pytest.raises(pipeline.InputError, match="class 0 is 'ant' in A"):
        pipeline.blend("a.pth", "c.pth", alpha=0.5, out="other.pth")


@pytest.mark.parametrize(("head", "independent"), [("LinearClsHead", False), ("MultiLabelLinearClsHead", True)])
def test_mmpretrains_head_says_whether_a_photo_has_several_labels(head, independent):
    assert recorded.read({}, mm(head=f"type='{head}'")["meta"]).independent is independent
