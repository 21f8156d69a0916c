"""Map timm's ResNet to Transformers. A bottleneck block has its stride in the 3x3 convolution."""

from typing import Any

from timm.models.resnet import Bottleneck, ResNet
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, conv_and_norm, stages
from pipeline.models.families.rules import Rename
from pipeline.models.families.structure import require, uniform

_BLOCK, _LAYER = "layer{s+1}.{b}.", "resnet.encoder.stages.{s}.layers.{b}."

RULES = (
    *conv_and_norm("conv1", "bn1", "resnet.embedder.embedder"),
    *conv_and_norm(_BLOCK + "conv{i+1}", _BLOCK + "bn{i+1}", _LAYER + "layer.{i}"),
    *conv_and_norm(_BLOCK + "downsample.0", _BLOCK + "downsample.1", _LAYER + "shortcut"),
    Rename("fc.*", "classifier.1.*"),
)


def config(model: Any) -> Config:
    """Return the Transformers config of a timm ResNet, or raise `NotRepresentableError`."""
    require(type(model.conv1) is nn.Conv2d, "it has a deep stem")
    require(type(model.maxpool) is nn.MaxPool2d, "its stem pools by a convolution")
    structure.require_average_pooling(model.global_pool)
    structure.epsilon(model, nn.BatchNorm2d, 1e-5)
    layers = [layer for name, layer in model.named_children() if name.startswith("layer")]
    bottleneck = uniform("kind of block", (type(layer[0]) for layer in layers)) is Bottleneck
    widths = [(layer[0].conv3 if bottleneck else layer[0].conv2).out_channels for layer in layers]
    for s, (layer, width) in enumerate(zip(layers, widths, strict=True)):
        block, stride, inner = layer[0], 2 if s else 1, width // 4 if bottleneck else width
        require(block.conv2.groups == 1, "it has grouped convolutions, as ResNeXt")
        require(block.conv1.out_channels == block.conv2.out_channels == inner, "its blocks have another inner width")
        structure.require_convolution("3x3 convolution", block.conv2 if bottleneck else block.conv1, 3, stride)
        if block.downsample:
            require(len(block.downsample) == 2, "its shortcuts pool before their convolution")
            structure.require_convolution("shortcut", block.downsample[0], 1, stride)
    return {
        "num_channels": model.conv1.in_channels,
        "embedding_size": model.conv1.out_channels,
        "hidden_sizes": widths,
        "depths": [len(layer) for layer in layers],
        "layer_type": "bottleneck" if bottleneck else "basic",
        "hidden_act": "relu",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    expansion = 4 if config["layer_type"] == "bottleneck" else 1
    return {"layers": config["depths"], "channels": [width // expansion for width in config["hidden_sizes"]]}


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the stem and each stage."""
    return [
        Probe("stem", "maxpool", "embedder"),
        *stages(len(config["depths"]), lambda s: f"layer{s + 1}", "encoder.stages.{}"),
    ]


FAMILY = Family(
    name="resnet",
    title="ResNet",
    paper="1512.03385",
    timm_class=ResNet,
    timm_modules="resnet",
    layers="BasicBlock Bottleneck BatchNorm2d ReLU MaxPool2d SelectAdaptivePool2d AdaptiveAvgPool2d",
    classifier="ResNetForImageClassification",
    backbone="ResNetModel",
    config=config,
    rules=lambda model: RULES,
    probes=probes,
    arguments=arguments,
)
