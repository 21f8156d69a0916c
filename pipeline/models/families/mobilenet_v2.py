"""Map timm's MobileNetV2 to Transformers."""

from typing import Any

from timm.layers import Conv2dSame, make_divisible
from timm.models.efficientnet import EfficientNet
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, conv_and_norm
from pipeline.models.families.rules import Rename, Rule
from pipeline.models.families.structure import require

# Transformers hard-codes each stage's depth, and the base widths: the stem's, then each stage's.
_DEPTHS = [1, 2, 3, 4, 3, 3, 1]
_WIDTHS = [32, 16, 24, 32, 64, 96, 160, 320]
# timm's name for each of Transformers' layers. The first block is not among them, since it is in Transformers' stem.
_BLOCKS = [f"blocks.{s}.{b}" for s, depth in enumerate(_DEPTHS) for b in range(depth)][1:]


def rules(model: Any) -> list[Rule]:
    """Return the key rules, which name each block because Transformers numbers the blocks across all stages."""
    table = [
        *conv_and_norm("conv_stem", "bn1", "mobilenet_v2.conv_stem.first_conv"),
        *conv_and_norm("blocks.0.0.conv_dw", "blocks.0.0.bn1", "mobilenet_v2.conv_stem.conv_3x3"),
        *conv_and_norm("blocks.0.0.conv_pw", "blocks.0.0.bn2", "mobilenet_v2.conv_stem.reduce_1x1"),
        *conv_and_norm("conv_head", "bn2", "mobilenet_v2.conv_1x1"),
        Rename("classifier.*", "classifier.*"),
    ]
    for index, block in enumerate(_BLOCKS):
        table += conv_and_norm(f"{block}.conv_pw", f"{block}.bn1", f"mobilenet_v2.layer.{index}.expand_1x1")
        table += conv_and_norm(f"{block}.conv_dw", f"{block}.bn2", f"mobilenet_v2.layer.{index}.conv_3x3")
        table += conv_and_norm(f"{block}.conv_pwl", f"{block}.bn3", f"mobilenet_v2.layer.{index}.reduce_1x1")
    return table


def config(model: Any) -> Config:
    """Return the Transformers config of a timm MobileNetV2, or raise `NotRepresentableError`."""
    structure.require_average_pooling(model.global_pool)
    require([len(stage) for stage in model.blocks] == _DEPTHS, "its depths are not the ones that Transformers fixes")
    first, *later = (stage[0] for stage in model.blocks)
    widths = [model.conv_stem.out_channels, first.conv_pw.out_channels, *(b.conv_pwl.out_channels for b in later)]
    multiplier = widths[-1] / _WIDTHS[-1]
    expected = [make_divisible(width * multiplier) for width in _WIDTHS] + [max(1280, 4 * widths[-1])]
    require([*widths, model.num_features] == expected, "its widths are no multiple of the ones that Transformers fixes")
    for block, stride in zip((first, *later), (1, 2, 2, 2, 1, 2, 1), strict=True):
        require((block.conv_dw.kernel_size, block.conv_dw.stride) == ((3, 3), (stride, stride)), "it has other kernels")
    require(not first.has_skip, "its first block has a shortcut")
    return {
        "num_channels": model.conv_stem.in_channels,
        "depth_multiplier": multiplier,
        "depth_divisible_by": 8,
        "min_depth": 8,
        "expand_ratio": 6.0,
        "output_stride": 32,
        "first_layer_is_expansion": True,
        "finegrained_output": True,
        "hidden_act": "relu6",
        "tf_padding": type(model.conv_stem) is Conv2dSame,
        "layer_norm_eps": structure.epsilon(model, nn.BatchNorm2d),
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return {"pad_type": "same" if config["tf_padding"] else "", "bn_eps": config["layer_norm_eps"]}


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the end of each stage."""
    ends = [_BLOCKS.index(f"blocks.{s}.{_DEPTHS[s] - 1}") for s in range(1, len(_DEPTHS))]
    return [
        Probe("stage 1", "blocks.0", "conv_stem"),
        *(Probe(f"stage {s + 1}", f"blocks.{s}", f"layer.{end}") for s, end in enumerate(ends, 1)),
    ]


FAMILY = Family(
    name="mobilenet_v2",
    title="MobileNetV2",
    paper="1801.04381",
    timm_class=EfficientNet,
    timm_modules="efficientnet",
    claims=lambda model: bool(structure.modules_of(model.bn1, nn.ReLU6)),
    layers="Conv2dSame BatchNormAct2d ReLU6 DepthwiseSeparableConv InvertedResidual SelectAdaptivePool2d "
    "AdaptiveAvgPool2d",
    classifier="MobileNetV2ForImageClassification",
    backbone="MobileNetV2Model",
    config=config,
    rules=rules,
    probes=probes,
    arguments=arguments,
    limits=("Transformers gives its batch norms a momentum of 0.997, where timm has 0.1. Lower it to fine-tune.",),
)
