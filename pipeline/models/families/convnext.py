"""ConvNeXt, version 1, and what version 2 shares with it."""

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
    return name + ".encoder.stages.{s}.layers.{b}."


def shared_rules(name: str, model: Any) -> list[Rule]:
    mlp = (BLOCK + "mlp.fc{i}.", layer(name) + "pwconv{i}.")
    by_convolutions = model.stages[0].blocks[0].use_conv_mlp
    return [
        Rename("stem.0.*", f"{name}.embeddings.patch_embeddings.*"),
        Rename("stem.1.*", f"{name}.embeddings.layernorm.*"),
        Rename("stages.{s}.downsample.{i}.*", name + ".encoder.stages.{s}.downsampling_layer.{i}.*"),
        Rename(BLOCK + "conv_dw.*", layer(name) + "dwconv.*"),
        Rename(BLOCK + "norm.*", layer(name) + "layernorm.*"),
        *(linear_from_convolution(*mlp) if by_convolutions else [Rename(mlp[0] + "*", mlp[1] + "*")]),
        Rename("head.norm.*", f"{name}.layernorm.*"),
        Rename("head.fc.*", "classifier.*"),
    ]


def shared_config(model: Any) -> Config:
    require(len(model.stem) == 2, "its stem has overlapping convolutions")
    require(type(model.norm_pre) is nn.Identity, "its last norm comes before the pooling")
    require(type(model.head.pre_logits) is nn.Identity, "its head has a hidden layer")
    structure.average_pooling(model.head.global_pool)
    structure.biased(model)
    require(type(model.stages[0].downsample) is nn.Identity, "its first stage downsamples")
    for stage in model.stages[1:]:
        structure.convolution("downsampling", stage.downsample[1], 2, stride=2, padding=0)
    firsts = [stage.blocks[0] for stage in model.stages]
    for block in firsts:
        structure.convolution("depthwise convolution", block.conv_dw, 7)
    return {
        "num_channels": model.stem[0].in_channels,
        "patch_size": model.stem[0].stride[0],
        "num_stages": len(firsts),
        "hidden_sizes": [block.conv_dw.out_channels for block in firsts],
        "depths": [len(stage.blocks) for stage in model.stages],
        "hidden_act": structure.gelu(model),
        "layer_norm_eps": structure.epsilon(model, nn.LayerNorm, 1e-6),
        "drop_path_rate": structure.drop_path_rate(model),
    }


def config(model: Any) -> Config:
    return shared_config(model) | {"layer_scale_init_value": 0.0 if model.stages[0].blocks[0].gamma is None else 1e-6}


def arguments(config: Config) -> dict[str, Any]:
    return {
        "patch_size": config["patch_size"],
        "dims": config["hidden_sizes"],
        "depths": config["depths"],
        "act_layer": structure.act_layer(config["hidden_act"]),
    }


def probes(config: Config) -> list[Probe]:
    return [
        Probe("embeddings", "stem", "embeddings"),
        *stages(len(config["depths"]), "stages.{}".format, "encoder.stages.{}"),
        Probe("final norm", "head.norm", "layernorm"),
    ]


def is_version_2(model: Any) -> bool:
    return type(model.stages[0].blocks[0].mlp) is GlobalResponseNormMlp


_SCALE = Rename(BLOCK + "gamma", layer("convnext") + "layer_scale_parameter")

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
    rules=lambda model: [*shared_rules("convnext", model), _SCALE],
    probes=probes,
    arguments=arguments,
)
