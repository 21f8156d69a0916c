"""MobileViT, version 2."""

from typing import Any

from timm.models.byobnet import ByobNet
from timm.models.mobilevit import MobileVitV2Block
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, stages
from pipeline.models.families.rules import Rename
from pipeline.models.families.structure import require, uniform

_WIDTHS = [32, 64, 128, 256, 384, 512]  # built into Transformers: the stem's, then each stage's
_STAGE = "mobilevitv2.encoder.layer."
# The first two stages are inverted residuals. Each later one is one of those, and then a transformer.
_RESIDUALS = {f"stages.{s}.{{b}}.": f"{_STAGE}{s}.layer.{{b}}." for s in (0, 1)} | {
    "stages.{s+2}.0.": _STAGE + "{s+2}.downsampling_layer."
}
_OURS, _THEIRS = "stages.{s+2}.1.", _STAGE + "{s+2}."
_WITH_NORMS = {
    "stem": "mobilevitv2.conv_stem",
    **{
        ours + a: theirs + b
        for ours, theirs in _RESIDUALS.items()
        for a, b in (("conv1_1x1", "expand_1x1"), ("conv2_kxk", "conv_3x3"), ("conv3_1x1", "reduce_1x1"))
    },
    _OURS + "conv_kxk": _THEIRS + "conv_kxk",
    _OURS + "conv_proj": _THEIRS + "conv_projection",
}
_TRANSFORMER = {
    "norm1": "layernorm_before",
    "attn.qkv_proj": "attention.qkv_proj.convolution",
    "attn.out_proj": "attention.out_proj.convolution",
    "norm2": "layernorm_after",
    "mlp.fc{i}": "ffn.conv{i}.convolution",
}

RULES = (
    *(Rename(f"{ours}.conv.*", f"{theirs}.convolution.*") for ours, theirs in _WITH_NORMS.items()),
    *(Rename(f"{ours}.bn.*", f"{theirs}.normalization.*") for ours, theirs in _WITH_NORMS.items()),
    Rename(_OURS + "conv_1x1.*", _THEIRS + "conv_1x1.convolution.*"),
    *(
        Rename(f"{_OURS}transformer.{{b}}.{a}.*", f"{_THEIRS}transformer.layer.{{b}}.{b}.*")
        for a, b in _TRANSFORMER.items()
    ),
    Rename(_OURS + "norm.*", _THEIRS + "layernorm.*"),
    Rename("head.fc.*", "classifier.*"),
)


def config(model: Any) -> Config:
    structure.average_pooling(model.head.global_pool)
    structure.epsilon(model, nn.BatchNorm2d, 1e-5)
    require(
        [len(stage) for stage in model.stages] == [1, 2, 2, 2, 2], "its depths are not the ones that Transformers fixes"
    )
    widths = [model.stem.conv.out_channels, *(stage[0].conv3_1x1.conv.out_channels for stage in model.stages)]
    multiplier = uniform("width multiplier", (width / base for width, base in zip(widths, _WIDTHS, strict=True)))
    blocks = structure.each(model, MobileVitV2Block)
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
    return [Probe("stem", "stem", "conv_stem"), *stages(5, "stages.{}".format, "encoder.layer.{}")]


FAMILY = Family(
    name="mobilevitv2",
    title="MobileViTv2",
    paper="2206.02680",
    timm_class=ByobNet,
    timm_modules="mobilevit",
    claims=lambda model: bool(structure.each(model, MobileVitV2Block)),
    layers="MobileVitV2Block BottleneckBlock ConvNormAct BatchNormAct2d SiLU LinearTransformerBlock "
    "LinearSelfAttention GroupNorm1 ConvMlp ClassifierHead SelectAdaptivePool2d AdaptiveAvgPool2d",
    classifier="MobileViTV2ForImageClassification",
    backbone="MobileViTV2Model",
    config=config,
    rules=lambda model: RULES,
    probes=probes,
)
