"""Map timm's MobileViTv2 to Transformers."""

from typing import Any

from timm.models.byobnet import ByobNet
from timm.models.mobilevit import MobileVitV2Block
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, conv_and_norm, stages
from pipeline.models.families.rules import Rename, Rule
from pipeline.models.families.structure import require, uniform

# Transformers hard-codes each stage's depth, and the base widths: the stem's, then each stage's.
_DEPTHS = [1, 2, 2, 2, 2]
_WIDTHS = [32, 64, 128, 256, 384, 512]

_STAGE = "mobilevitv2.encoder.layer."
# The first two stages consist of inverted residuals. Each later stage has one of those, and then a MobileViT block.
# The tables map timm's names to Transformers'.
_RESIDUALS = {
    "stages.0.{b}.": _STAGE + "0.layer.{b}.",
    "stages.1.{b}.": _STAGE + "1.layer.{b}.",
    "stages.{s+2}.0.": _STAGE + "{s+2}.downsampling_layer.",
}
_RESIDUAL_PARTS = {"conv1_1x1": "expand_1x1", "conv2_kxk": "conv_3x3", "conv3_1x1": "reduce_1x1"}
_BLOCK, _LAYER = "stages.{s+2}.1.", _STAGE + "{s+2}."


def rules(model: Any) -> list[Rule]:
    """Return the key rules, which are the same for every MobileViTv2."""
    source, target = _BLOCK + "transformer.{b}.", _LAYER + "transformer.layer.{b}."
    table = [
        *conv_and_norm("stem.conv", "stem.bn", "mobilevitv2.conv_stem"),
        *conv_and_norm(_BLOCK + "conv_kxk.conv", _BLOCK + "conv_kxk.bn", _LAYER + "conv_kxk"),
        Rename(_BLOCK + "conv_1x1.*", _LAYER + "conv_1x1.convolution.*"),
        Rename(source + "norm1.*", target + "layernorm_before.*"),
        Rename(source + "attn.qkv_proj.*", target + "attention.qkv_proj.convolution.*"),
        Rename(source + "attn.out_proj.*", target + "attention.out_proj.convolution.*"),
        Rename(source + "norm2.*", target + "layernorm_after.*"),
        Rename(source + "mlp.fc{i}.*", target + "ffn.conv{i}.convolution.*"),
        Rename(_BLOCK + "norm.*", _LAYER + "layernorm.*"),
        *conv_and_norm(_BLOCK + "conv_proj.conv", _BLOCK + "conv_proj.bn", _LAYER + "conv_projection"),
        Rename("head.fc.*", "classifier.*"),
    ]
    for block, layer in _RESIDUALS.items():
        for part, renamed in _RESIDUAL_PARTS.items():
            table += conv_and_norm(f"{block}{part}.conv", f"{block}{part}.bn", layer + renamed)
    return table


def config(model: Any) -> Config:
    """Return the Transformers config of a timm MobileViTv2, or raise `NotRepresentableError`."""
    structure.require_average_pooling(model.head.global_pool)
    structure.epsilon(model, nn.BatchNorm2d, 1e-5)
    require([len(stage) for stage in model.stages] == _DEPTHS, "its depths are not the ones that Transformers fixes")
    widths = [model.stem.conv.out_channels, *(stage[0].conv3_1x1.conv.out_channels for stage in model.stages)]
    multiplier = uniform("width multiplier", (width / base for width, base in zip(widths, _WIDTHS, strict=True)))
    blocks = structure.modules_of(model, MobileVitV2Block)
    patch = uniform("patch side", (side for block in blocks for side in block.patch_size))
    require(
        all(side % (32 * patch) == 0 for side in model.pretrained_cfg["input_size"][1:]),
        "at its input size timm resizes feature maps to whole patches, and Transformers does not",
    )
    return {
        "num_channels": model.stem.conv.in_channels,
        "width_multiplier": multiplier,
        "patch_size": patch,
        "conv_kernel_size": blocks[0].conv_kxk.conv.kernel_size[0],
        "base_attn_unit_dims": [round(block.conv_1x1.out_channels / multiplier) for block in blocks],
        "n_attn_blocks": [len(block.transformer) for block in blocks],
        "expand_ratio": 2.0,
        "ffn_multiplier": 2,
        "output_stride": model.feature_info[-1]["reduction"],
        "hidden_act": "swish",
        "layer_norm_eps": structure.epsilon(model, nn.GroupNorm),
    }


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the stem and each stage."""
    return [Probe("stem", "stem", "conv_stem"), *stages(len(_DEPTHS), "stages.{}".format, "encoder.layer.{}")]


FAMILY = Family(
    name="mobilevitv2",
    title="MobileViTv2",
    paper="2206.02680",
    timm_class=ByobNet,
    timm_modules="mobilevit",
    claims=lambda model: bool(structure.modules_of(model, MobileVitV2Block)),
    layers="MobileVitV2Block BottleneckBlock ConvNormAct BatchNormAct2d SiLU LinearTransformerBlock "
    "LinearSelfAttention GroupNorm1 ConvMlp ClassifierHead SelectAdaptivePool2d AdaptiveAvgPool2d",
    classifier="MobileViTV2ForImageClassification",
    backbone="MobileViTV2Model",
    config=config,
    rules=rules,
    probes=probes,
)
