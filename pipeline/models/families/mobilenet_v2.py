"""MobileNetV2."""

from typing import Any

from timm.layers import Conv2dSame, make_divisible
from timm.models.efficientnet import EfficientNet
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe
from pipeline.models.families.rules import Rename
from pipeline.models.families.structure import require

# Transformers has all of these built in.
_DEPTHS = [1, 2, 3, 4, 3, 3, 1]
_WIDTHS = [32, 16, 24, 32, 64, 96, 160, 320]
_LATER = [f"blocks.{s}.{b}" for s, depth in enumerate(_DEPTHS) for b in range(depth)][1:]

_PAIRS = {
    "conv_stem.first_conv": ("", "conv_stem", "bn1"),
    "conv_stem.conv_3x3": ("blocks.0.0.", "conv_dw", "bn1"),
    "conv_stem.reduce_1x1": ("blocks.0.0.", "conv_pw", "bn2"),
    **{
        f"layer.{n}.{part}": (f"{block}.", convolution, f"bn{i}")
        for n, block in enumerate(_LATER)
        for i, part, convolution in (
            (1, "expand_1x1", "conv_pw"),
            (2, "conv_3x3", "conv_dw"),
            (3, "reduce_1x1", "conv_pwl"),
        )
    },
    "conv_1x1": ("", "conv_head", "bn2"),
}

RULES = (
    *(Rename(f"{at}{conv}.*", f"mobilenet_v2.{theirs}.convolution.*") for theirs, (at, conv, _) in _PAIRS.items()),
    *(Rename(f"{at}{norm}.*", f"mobilenet_v2.{theirs}.normalization.*") for theirs, (at, _, norm) in _PAIRS.items()),
    Rename("classifier.*", "classifier.*"),
)


def config(model: Any) -> Config:
    structure.average_pooling(model.global_pool)
    require([len(stage) for stage in model.blocks] == _DEPTHS, "its depths are not the ones that Transformers fixes")
    first, *later = (stage[0] for stage in model.blocks)
    widths = [model.conv_stem.out_channels, first.conv_pw.out_channels, *(b.conv_pwl.out_channels for b in later)]
    multiplier = widths[-1] / _WIDTHS[-1]
    require(
        [*widths, model.num_features]
        == [make_divisible(w * multiplier) for w in _WIDTHS] + [max(1280, 4 * widths[-1])],
        "its widths are no multiple of the ones that Transformers fixes",
    )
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
    return {"pad_type": "same" if config["tf_padding"] else "", "bn_eps": config["layer_norm_eps"]}


def probes(config: Config) -> list[Probe]:
    ends = [_LATER.index(f"blocks.{s}.{_DEPTHS[s] - 1}") for s in range(1, len(_DEPTHS))]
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
    claims=lambda model: bool(structure.each(model.bn1, nn.ReLU6)),
    layers="Conv2dSame BatchNormAct2d ReLU6 DepthwiseSeparableConv InvertedResidual SelectAdaptivePool2d "
    "AdaptiveAvgPool2d",
    classifier="MobileNetV2ForImageClassification",
    backbone="MobileNetV2Model",
    config=config,
    rules=lambda model: RULES,
    probes=probes,
    arguments=arguments,
    limits=("Transformers gives its batch norms a momentum of 0.997, where timm has 0.1. Lower it to fine-tune.",),
)
