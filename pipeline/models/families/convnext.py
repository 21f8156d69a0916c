"""Map timm's ConvNeXt to Transformers. Version 2 shares most of this module."""

from typing import Any

from timm.layers import GlobalResponseNormMlp
from timm.models.convnext import ConvNeXt
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe, stages
from pipeline.models.families.rules import Rename, Rule, linear_from_convolution
from pipeline.models.families.structure import require

BLOCK = "stages.{s}.blocks.{b}."
LAYERS = (
    "ConvNeXtStage ConvNeXtBlock Mlp LayerNorm LayerNorm2d NormMlpClassifierHead ClassifierHead SelectAdaptivePool2d "
    f"AdaptiveAvgPool2d AdaptiveMaxPool2d {structure.GELUS}"
)


def layer(name: str) -> str:
    """Return the key prefix of a block in the Transformers model of the family `name`."""
    return name + ".encoder.stages.{s}.layers.{b}."


def shared_rules(name: str, model: Any) -> list[Rule]:
    """Return the key rules that both versions share, for the family `name`."""
    mlp, pointwise = BLOCK + "mlp.fc{i}.", layer(name) + "pwconv{i}."
    conv_mlp = model.stages[0].blocks[0].use_conv_mlp
    return [
        Rename("stem.0.*", f"{name}.embeddings.patch_embeddings.*"),
        Rename("stem.1.*", f"{name}.embeddings.layernorm.*"),
        Rename("stages.{s}.downsample.{i}.*", name + ".encoder.stages.{s}.downsampling_layer.{i}.*"),
        Rename(BLOCK + "conv_dw.*", layer(name) + "dwconv.*"),
        Rename(BLOCK + "norm.*", layer(name) + "layernorm.*"),
        *(linear_from_convolution(mlp, pointwise) if conv_mlp else [Rename(mlp + "*", pointwise + "*")]),
        Rename("head.norm.*", f"{name}.layernorm.*"),
        Rename("head.fc.*", "classifier.*"),
    ]


def shared_config(model: Any) -> Config:
    """Return the config entries that both versions share, or raise `NotRepresentableError`."""
    require(len(model.stem) == 2, "its stem has overlapping convolutions")
    require(type(model.norm_pre) is nn.Identity, "its last norm comes before the pooling")
    require(type(model.head.pre_logits) is nn.Identity, "its head has a hidden layer")
    structure.require_average_pooling(model.head.global_pool)
    structure.require_biases(model)
    require(type(model.stages[0].downsample) is nn.Identity, "its first stage downsamples")
    for stage in model.stages[1:]:
        structure.require_convolution("downsampling", stage.downsample[1], 2, stride=2, padding=0)
    first_blocks = [stage.blocks[0] for stage in model.stages]
    for block in first_blocks:
        structure.require_convolution("depthwise convolution", block.conv_dw, 7)
    return {
        "num_channels": model.stem[0].in_channels,
        "patch_size": model.stem[0].stride[0],
        "num_stages": len(first_blocks),
        "hidden_sizes": [block.conv_dw.out_channels for block in first_blocks],
        "depths": [len(stage.blocks) for stage in model.stages],
        "hidden_act": structure.gelu(model),
        "layer_norm_eps": structure.epsilon(model, nn.LayerNorm, 1e-6),
        "drop_path_rate": structure.drop_path_rate(model),
    }


def config(model: Any) -> Config:
    """Return the Transformers config of a timm ConvNeXt, or raise `NotRepresentableError`."""
    return shared_config(model) | {"layer_scale_init_value": 0.0 if model.stages[0].blocks[0].gamma is None else 1e-6}


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return {
        "patch_size": config["patch_size"],
        "dims": config["hidden_sizes"],
        "depths": config["depths"],
        "act_layer": structure.act_layer(config["hidden_act"]),
    }


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the embeddings, each stage and the final norm."""
    return [
        Probe("embeddings", "stem", "embeddings"),
        *stages(len(config["depths"]), "stages.{}".format, "encoder.stages.{}"),
        Probe("final norm", "head.norm", "layernorm"),
    ]


def is_version_2(model: Any) -> bool:
    """Return whether the model is a ConvNeXt V2, whose MLPs have a global response norm."""
    return type(model.stages[0].blocks[0].mlp) is GlobalResponseNormMlp


_LAYER_SCALE = Rename(BLOCK + "gamma", layer("convnext") + "layer_scale_parameter")

FAMILY = Family(
    name="convnext",
    title="ConvNeXt",
    paper="2201.03545",
    timm_class=ConvNeXt,
    timm_modules="convnext",
    claims=lambda model: not is_version_2(model),
    layers=LAYERS,
    classifier="ConvNextForImageClassification",
    backbone="ConvNextModel",
    config=config,
    rules=lambda model: [*shared_rules("convnext", model), _LAYER_SCALE],
    probes=probes,
    arguments=arguments,
)
