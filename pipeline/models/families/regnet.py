"""Map timm's RegNetX and RegNetY to Transformers."""

from typing import Any

from timm.models.regnet import RegNet
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, conv_and_norm, stages
from pipeline.models.families.rules import Rename, Rule
from pipeline.models.families.structure import require

_BLOCK, _LAYER = "s{s+1}.b{b+1}.", "regnet.encoder.stages.{s}.layers.{b}."


def _is_y(model: Any) -> bool:
    """Return whether the model is a RegNetY, whose blocks have squeeze-and-excitation."""
    return type(model.s1.b1.se) is not nn.Identity


def rules(model: Any) -> list[Rule]:
    """Return the key rules for a RegNetX or a RegNetY."""
    last = "layer.3" if _is_y(model) else "layer.2"  # in a RegNetY, layer.2 is the squeeze-and-excitation
    return [
        *conv_and_norm("stem.conv", "stem.bn", "regnet.embedder.embedder"),
        *conv_and_norm(_BLOCK + "conv1.conv", _BLOCK + "conv1.bn", _LAYER + "layer.0"),
        *conv_and_norm(_BLOCK + "conv2.conv", _BLOCK + "conv2.bn", _LAYER + "layer.1"),
        *conv_and_norm(_BLOCK + "conv3.conv", _BLOCK + "conv3.bn", _LAYER + last),
        *conv_and_norm(_BLOCK + "downsample.conv", _BLOCK + "downsample.bn", _LAYER + "shortcut"),
        Rename(_BLOCK + "se.fc1.*", _LAYER + "layer.2.attention.0.*"),
        Rename(_BLOCK + "se.fc2.*", _LAYER + "layer.2.attention.2.*"),
        Rename("head.fc.*", "classifier.1.*"),
    ]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm RegNet, or raise `NotRepresentableError`."""
    structure.require_average_pooling(model.head.global_pool)
    structure.epsilon(model, nn.BatchNorm2d, 1e-5)
    require(type(model.final_conv) is nn.Identity, "it has a layer after its last stage")
    layers = [layer for layer in model.children() if type(layer).__name__ == "RegStage"]
    widths = [layer.b1.conv3.conv.out_channels for layer in layers]
    group_width = max(layer.b1.conv2.conv.weight.shape[1] for layer in layers)
    for block, width in zip((layer.b1 for layer in layers), widths, strict=True):
        grouped = block.conv2.conv
        require(grouped.out_channels == width, "its blocks have another inner width")
        require(grouped.groups == max(1, width // group_width), "its group width varies, and the config holds one")
        require(type(block.act3) is nn.ReLU and block.downsample, "its blocks end in another way")
        structure.require_convolution("grouped convolution", grouped, 3, stride=2)
        if _is_y(model):
            require(block.se.fc1.out_channels == round(block.conv1.conv.in_channels / 4), "its SE ratio is not 1/4")
    return {
        "num_channels": model.stem.conv.in_channels,
        "embedding_size": model.stem.conv.out_channels,
        "hidden_sizes": widths,
        "depths": [len(list(layer.children())) for layer in layers],
        "groups_width": group_width,
        "layer_type": "y" if _is_y(model) else "x",
        "hidden_act": "relu",
        "downsample_in_first_stage": True,
    }


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the stem and each stage."""
    return [
        Probe("stem", "stem", "embedder"),
        *stages(len(config["depths"]), lambda s: f"s{s + 1}", "encoder.stages.{}"),
    ]


FAMILY = Family(
    name="regnet",
    title="RegNet",
    paper="2003.13678",
    timm_class=RegNet,
    timm_modules="regnet",
    layers="RegStage Bottleneck ConvNormAct BatchNormAct2d ReLU SEModule Sigmoid ClassifierHead SelectAdaptivePool2d "
    "AdaptiveAvgPool2d",
    classifier="RegNetForImageClassification",
    backbone="RegNetModel",
    config=config,
    rules=rules,
    probes=probes,
)
