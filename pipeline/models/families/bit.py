"""Map timm's Big Transfer (BiT) to Transformers.

It is a pre-activation ResNet with weight-standardised convolutions and group norms.
"""

from typing import Any

from timm.layers import StdConv2d
from timm.models.resnetv2 import ResNetV2
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, stages
from pipeline.models.families.rules import Rename, linear_from_convolution
from pipeline.models.families.structure import require, uniform

_BLOCK, _LAYER = "stages.{s}.blocks.{b}.", "bit.encoder.stages.{s}.layers.{b}."

RULES = (
    Rename("stem.conv.*", "bit.embedder.convolution.*"),
    *(Rename(_BLOCK + part, _LAYER + part) for part in ("conv{i}.*", "norm{i}.*", "downsample.conv.*")),
    Rename("norm.*", "bit.norm.*"),
    *linear_from_convolution("head.fc.", "classifier.1."),
)


def config(model: Any) -> Config:
    """Return the Transformers config of a timm BiT, or raise `NotRepresentableError`."""
    require([name for name, _ in model.stem.named_children()] == ["conv", "pad", "pool"], "it has another stem")
    require(type(model.stem.conv) is StdConv2d, "its convolutions are not standardised")
    structure.require_average_pooling(model.head.global_pool)
    structure.epsilon(model, StdConv2d, 1e-8)
    structure.epsilon(model, nn.GroupNorm, 1e-5)
    first_blocks = [stage.blocks[0] for stage in model.stages]
    for s, block in enumerate(first_blocks):
        require(block.conv2.out_channels * 4 == block.conv3.out_channels, "its blocks have another inner width")
        structure.require_convolution("3x3 convolution", block.conv2, 3, stride=2 if s else 1)
    return {
        "num_channels": model.stem.conv.in_channels,
        "embedding_size": model.stem.conv.out_channels,
        # These are the widths after scaling, since Transformers' last norm and head ignore `width_factor`.
        "hidden_sizes": [block.conv3.out_channels for block in first_blocks],
        "width_factor": 1,
        "depths": [len(stage.blocks) for stage in model.stages],
        "layer_type": "preactivation",
        "hidden_act": "relu",
        "num_groups": uniform(
            "number of groups", (norm.num_groups for norm in structure.modules_of(model, nn.GroupNorm))
        ),
        "global_padding": None,
        "embedding_dynamic_padding": False,
        "output_stride": 32,
        "drop_path_rate": structure.drop_path_rate(model),
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return {"channels": config["hidden_sizes"], "stem_chs": config["embedding_size"]}


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the stem, each stage and the final norm."""
    return [
        Probe("stem", "stem", "embedder"),
        *stages(len(config["depths"]), "stages.{}".format, "encoder.stages.{}"),
        Probe("final norm", "norm", "norm"),
    ]


FAMILY = Family(
    name="bit",
    title="BiT",
    paper="1912.11370",
    timm_class=ResNetV2,
    timm_modules="resnetv2",
    layers="ResNetStage PreActBottleneck DownsampleConv StdConv2d GroupNormAct ReLU ConstantPad2d MaxPool2d "
    "ClassifierHead SelectAdaptivePool2d AdaptiveAvgPool2d",
    classifier="BitForImageClassification",
    backbone="BitModel",
    config=config,
    rules=lambda model: RULES,
    probes=probes,
    arguments=arguments,
)
