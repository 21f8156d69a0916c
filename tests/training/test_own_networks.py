"""Checkpoints of hand-written training loops. The network that saved each one is the oracle for its outputs."""

import re
import time
from collections import OrderedDict

import pytest
import timm
import torch
import torchvision
from torch import nn

import pipeline
from pipeline.recipe import Configure
from pipeline.sources import architectures, checkpoint_model, torchvision_twins
from pipeline.training.choice import Chooser
from pipeline.training.run_folder import Run
from tests.support import micro


@pytest.fixture
def imported(tmp_path):
    def write(content, arch=None, **settings):
        torch.save(content.state_dict() if isinstance(content, nn.Module) else content, path := tmp_path / "c.pth")
        (work := tmp_path / "work").mkdir(exist_ok=True)
        pick = Chooser(Run(work), [path]).pick(None)
        return checkpoint_model.write(work, pick, Run(work), Configure(arch=arch, **settings))

    return write


def assert_is(result, model, side=None):
    released = timm.create_model(f"local-dir:{result.model.folder}", pretrained=True).eval()
    sides = [side] * 2 if side else released.pretrained_cfg["input_size"][1:]
    pixels = torch.randn(1, 3, *sides, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(released(pixels), model.eval()(pixels), rtol=1e-5, atol=1e-5)
    return released


def chain(**parts):
    return micro.randomise(nn.Sequential(OrderedDict(parts)))


def backbone(name="test_resnet", **settings):
    return micro.randomised(name, **{"num_classes": 0} | settings)


def inferred(result):
    found = {a.setting.rpartition(".")[2]: a for a in result.assumptions}
    return {key: (a.value, bool(a.evidence)) for key, a in found.items() if "model_args" in a.setting or a.evidence}


def with_fc(head):
    model = backbone()
    model.fc = head
    return micro.randomise(model)


WRAPPED = {
    "attributes": ("test_resnet", lambda: chain(encoder=backbone(), drop=nn.Dropout(), out=nn.Linear(96, 3))),
    "nested": ("test_resnet", lambda: chain(net=chain(a=chain(b=backbone()), fc=nn.Linear(96, 3)))),
    "dropout": ("test_resnet", lambda: with_fc(nn.Sequential(nn.Dropout(), nn.Linear(96, 3)))),
    "children": ("test_resnet", lambda: chain(f=nn.Sequential(*[*backbone().children()][:-1]), fc=nn.Linear(96, 3))),
    "flat": ("test_resnet", lambda: nn.Sequential(*backbone().children(), nn.Dropout(), nn.Linear(96, 3))),
    "swin": (micro.BARE, lambda: chain(backbone=backbone(micro.NAME), head=nn.Linear(64, 3))),
    "vit": ("test_vit", lambda: chain(backbone=backbone("test_vit"), head=nn.Linear(64, 3))),
    "features": (
        "mobilenet_v2",
        lambda: chain(
            body=torchvision.models.mobilenet_v2().features,
            pool=nn.AdaptiveAvgPool2d(1),
            flat=nn.Flatten(),
            top=nn.Linear(1280, 3),
        ),
    ),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_backbone_and_a_linear_head_under_any_names(kind, imported):
    arch, build = WRAPPED[kind]
    assert_is(imported(model := build(), arch), model)


@pytest.mark.parametrize(
    "build",
    [
        lambda: with_fc(nn.Sequential(nn.Linear(96, 8), nn.ReLU(), nn.Linear(8, 3))),
        lambda: with_fc(nn.Sequential(nn.BatchNorm1d(96), nn.Linear(96, 3))),
        lambda: chain(backbone=backbone(num_classes=96), fc=nn.Linear(96, 3)),
    ],
)
def test_a_head_with_hidden_layers_is_refused_as_that(build, imported):
    with pytest.raises(pipeline.InputError, match="its head has hidden layers"):
        imported(build(), "test_resnet")


def test_weights_under_any_key(imported):
    model, other = backbone(num_classes=3), backbone("test_vit")
    assert_is(imported({"net": nn.DataParallel(model).state_dict(), "acc": 91.2}, "test_resnet"), model)
    assert_is(imported({"teacher": other.state_dict(), "student": model.state_dict()}, "test_resnet"), model)
    with pytest.raises(pipeline.InputError, match="a and b hold such a network each"):
        imported({"a": model.state_dict(), "b": model.state_dict()}, "test_resnet")


@pytest.mark.parametrize("key", ["encoder", "model"])
def test_a_head_in_an_entry_of_its_own_is_not_left_behind(key, imported):
    model = chain(encoder=backbone(), head=nn.Linear(96, 3))
    assert_is(imported({key: model.encoder.state_dict(), "probe": model.head.state_dict()}, "test_resnet"), model)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("mobilenet_v3_small", "regnet_y_400mf") else pytest.param(name, marks=pytest.mark.slow)
        for name in (*torchvision_twins.TWINS, "resnet18", "resnext50_32x4d", "densenet121")
    ],
)
def test_torchvisions_models_give_the_same_outputs(name, imported):
    model = micro.randomise(torchvision.models.get_model(name, num_classes=3))
    assert_is(imported(model, name), model, 224 if name.startswith(("vit", "swin", "vgg")) else 72)


@pytest.mark.slow
@pytest.mark.parametrize("name", torchvision_twins.TWINS)
def test_twins_have_torchvisions_epsilons_and_strides(name):
    """A deep random network can forget its first layers, so that equal outputs do not prove these."""

    def settings(model):
        norms = [module.eps for module in model.modules() if hasattr(module, "eps")]
        spatial = [m for m in model.modules() if isinstance(m, nn.Conv2d) and m.kernel_size not in ((1, 1), (7, 7))]
        return norms, [(m.kernel_size, m.stride, m.padding, m.dilation, m.groups) for m in spatial]

    twin = torchvision_twins.TWINS[name]
    with torch.device("meta"):
        model = timm.create_model(twin.architecture, **twin.model_args)
    assert settings(model) == settings(torchvision_twins.skeleton(name))


def test_torchvisions_tensors_are_recognised_and_get_its_transform(imported):
    model = torchvision.models.mobilenet_v3_small(num_classes=3)
    assert next(architectures.fitting(model.state_dict())) == "mobilenet_v3_small"
    assumed = {a.setting: (a.value, a.evidence) for a in imported(model, "mobilenetv3_small_100").assumptions}
    assert (assumed["configure.interpolation"], assumed["configure.crop_pct"]) == (("bilinear", None), (0.875, None))
    with pytest.raises(pipeline.InputError, match="exactly what torchvision's shufflenet_v2_x1_0 does"):
        imported(model, "shufflenet_v2_x1_0")


def test_torchvisions_swin_is_refused_where_it_pads_otherwise(imported):
    with pytest.raises(pipeline.InputError, match="pads its windows"):
        imported(torchvision.models.swin_t(), "swin_t", input_size=256)


@pytest.mark.parametrize(
    ("arch", "arguments", "wanted"),
    [
        ("test_vit", {"img_size": 96, "global_pool": "avg"}, {"input_size": (96, True), "global_pool": ("avg", True)}),
        (
            "test_vit",
            {"qkv_bias": False, "init_values": 0.1, "reg_tokens": 2, "no_embed_class": True},
            {"qkv_bias": (False, True), "init_values": (1e-5, True), "reg_tokens": (2, True)}
            | {"no_embed_class": (True, True)},
        ),
        (
            "test_vit",
            {"class_token": False, "global_pool": "avg", "fc_norm": False},
            {"class_token": (False, True), "global_pool": ("avg", False), "fc_norm": (False, True)},
        ),
        (micro.BARE, {"img_size": 32}, {"input_size": (32, True)}),
        (micro.BARE, {"img_size": 96, "window_size": 6}, {"window_size": (6, True)}),
    ],
)
def test_what_the_tensors_show_is_inferred(arch, arguments, wanted, imported):
    result = imported(model := backbone(arch, num_classes=3, **arguments), arch)
    assert_is(result, model)
    assert inferred(result) == wanted
    assert [a.setting for a in result.assumptions].count("configure.input_size") == 1


def test_other_models_sizes_are_found_by_trial(imported):
    model = backbone("mixer_s32_224", num_classes=3, img_size=192)
    assert_is(imported(model, "mixer_s32_224"), model)


def test_a_stated_size_that_the_tensors_contradict(imported):
    with pytest.raises(pipeline.InputError) as raised:
        imported(backbone("test_vit", img_size=96), "test_vit", input_size=128)
    assert "are for 96 pixels" in raised.value.remedy


def test_model_args_come_before_recorded_and_inferred_ones(imported):
    arguments = {"global_pool": "max", "num_heads": 4, "img_size": [64, 96], "qkv_bias": True, "num_classes": 3}
    model = backbone("test_vit", **arguments)
    content = {"state_dict": model.state_dict(), "args": {"model": "test_vit", "gp": "avg"}}
    result = imported(content, model_args=arguments)
    assert_is(result, model)
    assert inferred(result) == {}


@pytest.mark.parametrize(
    ("arch", "argument", "cause"),
    [
        ("test_resnet", "checkpoint_path=x", "says how timm loads"),
        ("test_resnet", "colour=red", "rejects --model-arg colour=red"),
        ("test_resnet", "global_pool=''", "no row of outputs"),
        ("test_resnet", "num_classes=4", "the tensors are for 3"),
        ("resnet18", "stem_width=32", "ignores --model-arg stem_width"),
    ],
)
def test_bad_model_args(arch, argument, cause, imported):
    with pytest.raises(pipeline.InputError, match=cause):
        imported(backbone(arch, num_classes=3), arch, model_args=[argument])


def as_mmpretrain(state, *renames):
    for old, new in renames:
        state = {re.sub(old, new, key): tensor for key, tensor in state.items()}
    return {"state_dict": {(k if k.startswith("head.") else f"backbone.{k}"): t for k, t in state.items()}, "meta": {}}


FFN = (("mlp.fc1", "ffn.layers.0.0"), ("mlp.fc2", "ffn.layers.1"), ("patch_embed.proj", "patch_embed.projection"))


def test_mmpretrains_vit_and_too_many_class_names(imported):
    model = backbone("test_vit", num_classes=3)
    renames = (("^blocks", "layers"), (r"norm(\d)", r"ln\1"), ("^norm", "ln1"), ("^head", "head.layers.head"))
    content = as_mmpretrain(model.state_dict(), *FFN, *renames) | {"meta": {"dataset_meta": {"classes": list("abcd")}}}
    result = imported(content, "test_vit")
    assert_is(result, model)
    assert "The run records 4 class names for 3 outputs, so none is used." in result.notes


def test_mmpretrains_swin_merges_patches_in_unfolds_order(imported):
    class Merging(nn.Module):
        def __init__(self, original):
            super().__init__()
            self.norm, self.reduction = original.norm, original.reduction

        def forward(self, x):
            merged = nn.functional.unfold(x.permute(0, 3, 1, 2), 2, stride=2).transpose(1, 2)
            return self.reduction(self.norm(merged)).unflatten(1, (x.shape[1] // 2, -1))

    model = backbone(micro.NAME, num_classes=3, img_size=128, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 4))
    for stage in model.layers[1:]:
        stage.downsample = Merging(stage.downsample)
    earlier = (r"(\d)\.downsample", lambda found: f"{int(found[1]) - 1}.downsample")
    renames = (earlier, ("^layers", "stages"), (r"\.attn\.", ".attn.w_msa."), (r"^norm\.", "norm3."))
    arguments = {"depths": [2, 2, 2, 2], "num_heads": [1, 2, 4, 4], "img_size": 128}
    assert_is(imported(as_mmpretrain(model.state_dict(), *FFN, *renames), micro.BARE, model_args=arguments), model)


CONVNEXT = (
    *(("^stem", "downsample_layers.0"), (r"stages\.(\d)\.downsample", r"downsample_layers.\1")),
    *((r"blocks\.", ""), ("conv_dw", "depthwise_conv"), ("mlp.fc", "pointwise_conv"), ("head.norm", "norm3")),
)


def test_mmpretrains_convnext(imported):
    model = backbone("test_convnext", num_classes=3)
    assert_is(imported(as_mmpretrain(model.state_dict(), *CONVNEXT), "test_convnext"), model)


def test_mmpretrains_mobilenet_v2(imported):
    model = backbone("mobilenetv2_100", num_classes=3)
    renames = (
        (r"(blocks\.0\.0)\.conv_dw", r"\1.conv.0.conv"),
        (r"(blocks\.0\.0)\.conv_pw", r"\1.conv.1.conv"),
        *((rf"{name}\.", f"conv.{n}.conv.") for n, name in enumerate(("conv_pw", "conv_dw", "conv_pwl"))),
        (r"\.bn(\d)", lambda found: f".conv.{int(found[1]) - 1}.bn"),
        (r"^blocks\.(\d)", lambda found: f"layer{int(found[1]) + 1}"),
        *(("conv_stem", "conv1.conv"), ("conv_head", "conv2.conv"), (r"^bn(\d)", r"conv\1.bn")),
        ("classifier", "head.fc"),
    )
    assert_is(imported(as_mmpretrain(model.state_dict(), *renames), "mobilenetv2_100"), model)


DEEP_STEM = (
    *((rf"^conv1\.{place}", f"stem.{place // 3}.{('conv', 'bn')[place % 3]}") for place in (0, 1, 3, 4, 6)),
    ("^bn1", "stem.2.bn"),
    (r"(?<=^layer1\.0\.downsample\.)\d", lambda found: str(int(found[0]) - 1)),
)
DENSE = (
    *(("features.conv0", "stem.0"), ("features.norm0", "stem.1"), ("features.norm5", "transitions.3.0")),
    (r"features.denseblock(\d).denselayer(\d+)", lambda found: f"stages.{int(found[1]) - 1}.block.{int(found[2]) - 1}"),
    (r"features.transition(\d)", lambda found: f"transitions.{int(found[1]) - 1}"),
    ("classifier", "head.fc"),
)
DISTILLED = (*FFN, ("^blocks", "layers"), (r"norm(\d)", r"ln\1"), ("^norm", "ln1"), ("^head", "head.layers.head"))


@pytest.mark.parametrize(
    ("architecture", "renames"),
    [
        ("seresnext26d_32x4d", (*DEEP_STEM, (r"se\.fc(\d)", r"se_layer.conv\1.conv"), ("^fc", "head.fc"))),
        ("densenet121", DENSE),
        ("deit_tiny_distilled_patch16_224", DISTILLED),
        ("convnextv2_atto", (("mlp.grn.weight", "grn.gamma"), ("mlp.grn.bias", "grn.beta"), *CONVNEXT)),
    ],
)
def test_mmpretrains_other_backbones(architecture, renames, imported):
    model = backbone(architecture, num_classes=3)
    assert_is(imported(as_mmpretrain(model.state_dict(), *renames), architecture), model)


def as_inverted_residuals(model, places):
    """mmpretrain names the convolutions of a block by their roles, and each norm after its convolution."""
    state = {}
    for place, block in zip(places, (block for stage in model.blocks for block in stage), strict=False):
        convolutions, norms = ([c for n, c in block.named_children() if n.startswith(s)] for s in ("conv_", "bn"))
        roles = ["expand_conv", "depthwise_conv", "linear_conv"][-len(convolutions) :]
        for role, convolution, norm in zip(roles, convolutions, norms, strict=True):
            state |= convolution.state_dict(prefix=f"{place}.{role}.conv.") | norm.state_dict(
                prefix=f"{place}.{role}.bn."
            )
        for number, name in enumerate(("conv_reduce", "conv_expand") if block.se.state_dict() else (), 1):
            state |= getattr(block.se, name).state_dict(prefix=f"{place}.se.conv{number}.conv.")
    return state


def with_layers(state, layers):
    return as_mmpretrain(state | {k: t for n, m in layers.items() for k, t in m.state_dict(prefix=f"{n}.").items()})


def test_mmpretrains_mobilenet_v3_gets_its_epsilon_without_a_config(imported):
    model = backbone("mobilenetv3_small_100", num_classes=3, bn_eps=1e-3)
    last = model.blocks[-1][0]
    layers = {"layer0.conv": model.conv_stem, "layer0.bn": model.bn1, "layer12.conv": last.conv, "layer12.bn": last.bn1}
    layers |= {"head.layers.0.fc": model.conv_head, "head.layers.1.fc": model.classifier}
    content = with_layers(as_inverted_residuals(model, [f"layer{n}" for n in range(1, 12)]), layers)
    content["state_dict"]["head.layers.0.fc.weight"] = model.conv_head.weight.detach().flatten(1)
    assert assert_is(imported(content, "mobilenetv3_small_100"), model).bn1.eps == 1e-3


def test_mmpretrains_efficientnet_is_timms_with_tensorflows_padding(imported):
    model = backbone("tf_efficientnet_b0", num_classes=3)
    places = [f"layers.{stage}.{block}" for stage, count in enumerate((1, 2, 2, 6, 5), 1) for block in range(count)]
    layers = {"layers.0.conv": model.conv_stem, "layers.0.bn": model.bn1, "head.fc": model.classifier}
    layers |= {"layers.6.conv": model.conv_head, "layers.6.bn": model.bn2}
    content = with_layers(as_inverted_residuals(model, places), layers)
    with pytest.raises(pipeline.InputError, match="starts with 'tf_efficientnet_'"):
        imported(content, "efficientnet_b0")
    assert_is(imported(content, "tf_efficientnet_b0"), model)


def test_a_refusal_names_what_fits_within_seconds(imported):
    model, start = backbone("resnet18", num_classes=3), time.process_time()
    with pytest.raises(pipeline.InputError, match="does not fit resnet34") as raised:
        imported(model, "resnet34")
    assert "Its keys and shapes fit: resnet18" in raised.value.remedy
    assert time.process_time() - start < 10
