"""Map timm's EfficientNet with TensorFlow's padding to Transformers."""

from itertools import accumulate
from typing import Any

from timm.layers import Conv2dSame, make_divisible
from timm.models.efficientnet import EfficientNet
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe
from pipeline.models.families.rules import Rename, Rule
from pipeline.models.families.structure import require

_WIDTHS = [32, 16, 24, 40, 80, 112, 192, 320]  # B0's output channels: the stem's, then each stage's
# Transformers' names for the convolution and the norm of each step in a block.
_DEPTHWISE = ("depthwise_conv.depthwise_conv", "depthwise_conv.depthwise_norm")
_PROJECTION = ("projection.project_conv", "projection.project_bn")
_EXPANSION = ("expansion.expand_conv", "expansion.expand_bn")
# These map timm's names within a block to Transformers'.
_EXCITE = {"se.conv_reduce": "squeeze_excite.reduce", "se.conv_expand": "squeeze_excite.expand"}
_SEPARABLE = dict(zip(("conv_dw", "bn1", "conv_pw", "bn2"), _DEPTHWISE + _PROJECTION, strict=True))
_INVERTED = dict(
    zip(("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3"), _EXPANSION + _DEPTHWISE + _PROJECTION, strict=True)
)


def _stage_starts(depths: list[int]) -> list[int]:
    """Return the index of each stage's first block, then the total. Transformers numbers blocks across all stages."""
    return list(accumulate(depths, initial=0))


def rules(model: Any) -> list[Rule]:
    """Return the key rules, which name each block because Transformers numbers the blocks across all stages."""
    table: list[Rule] = [
        Rename("conv_stem.*", "efficientnet.embeddings.convolution.*"),
        Rename("bn1.*", "efficientnet.embeddings.batchnorm.*"),
        Rename("conv_head.*", "efficientnet.encoder.top_conv.*"),
        Rename("bn2.*", "efficientnet.encoder.top_bn.*"),
        Rename("classifier.*", "classifier.*"),
    ]
    blocks = [(f"blocks.{s}.{b}", block) for s, stage in enumerate(model.blocks) for b, block in enumerate(stage)]
    for n, (name, block) in enumerate(blocks):
        parts = _EXCITE | (_INVERTED if type(block).__name__ == "InvertedResidual" else _SEPARABLE)
        table += [Rename(f"{name}.{a}.*", f"efficientnet.encoder.blocks.{n}.{b}.*") for a, b in parts.items()]
    return table


def config(model: Any) -> Config:
    """Return the Transformers config of a timm EfficientNet, or raise `NotRepresentableError`."""
    require(type(model.conv_stem) is Conv2dSame, "it pads evenly, and Transformers as TensorFlow does")
    structure.require_average_pooling(model.global_pool)
    firsts, depths = [stage[0] for stage in model.blocks], [len(stage) for stage in model.blocks]
    coefficient = model.num_features / 1280
    # A block's last norm is its second last child, before the drop path.
    widths = [model.conv_stem.out_channels, *(list(b.children())[-2].num_features for b in firsts)]
    require(widths == [make_divisible(width * coefficient) for width in _WIDTHS], "its widths are no multiple of B0's")

    # timm works out the padding from each input's size. Transformers' config lists the blocks that pad both sides
    # evenly, which are those that halve a feature map of odd size.
    size = structure.uniform("input side", model.pretrained_cfg["input_size"][1:])
    require(size % 2 == 0, "its input has an odd size, for which Transformers pads the stem wrongly")
    side, padded_evenly = size // 2, []
    for start, block in zip(_stage_starts(depths), firsts, strict=False):
        if block.conv_dw.stride == (2, 2):
            if side % 2:
                padded_evenly.append(start)
            side = (side + 1) // 2
        require(block.conv_dw.dilation == (1, 1), "it has dilated convolutions")
    for block, width in zip(firsts, widths, strict=False):
        require(type(block.se) is not nn.Identity and block.se.conv_reduce.out_channels == width // 4, "its SE differs")
        require(not block.has_skip, "a stage's first block has a shortcut")
    return {
        "num_channels": model.conv_stem.in_channels,
        "image_size": size,
        "width_coefficient": coefficient,
        "depth_coefficient": 1.0,
        "depth_divisor": 8,
        "in_channels": _WIDTHS[:-1],
        "out_channels": _WIDTHS[1:],
        "num_block_repeats": depths,
        "kernel_sizes": [block.conv_dw.kernel_size[0] for block in firsts],
        "strides": [block.conv_dw.stride[0] for block in firsts],
        "expand_ratios": [block.conv_dw.in_channels // width for block, width in zip(firsts, widths, strict=False)],
        "depthwise_padding": padded_evenly,
        "squeeze_expansion_ratio": 0.25,
        "hidden_act": "swish",
        "hidden_dim": model.num_features,
        "pooling_type": "mean",
        "batch_norm_eps": structure.epsilon(model, nn.BatchNorm2d),
        "batch_norm_momentum": model.bn1.momentum,
    }


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the stem and each stage."""
    # With another depth coefficient, `num_block_repeats` does not hold the real depths.
    ends = _stage_starts(config["num_block_repeats"])[1:] if config["depth_coefficient"] == 1 else []
    return [
        Probe("stem", "bn1", "embeddings"),
        *(Probe(f"stage {s + 1}", f"blocks.{s}", f"encoder.blocks.{end - 1}") for s, end in enumerate(ends)),
    ]


FAMILY = Family(
    name="efficientnet",
    title="EfficientNet",
    paper="1905.11946",
    timm_class=EfficientNet,
    timm_modules="efficientnet",
    claims=lambda model: not structure.modules_of(model.bn1, nn.ReLU6),
    layers="Conv2dSame BatchNormAct2d SiLU DepthwiseSeparableConv InvertedResidual SqueezeExcite Sigmoid "
    "SelectAdaptivePool2d AdaptiveAvgPool2d",
    classifier="EfficientNetForImageClassification",
    backbone="EfficientNetModel",
    config=config,
    rules=rules,
    probes=probes,
    limits=("Transformers fixes the padding for this input size. At another, its answers can differ from timm's.",),
)
