"""Map timm's Swin Transformer to Transformers. Version 2 shares most of this module."""

from typing import Any

from timm.models.swin_transformer import SwinTransformer
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe
from pipeline.models.families.rules import Drop, Rename, Rule, Split
from pipeline.models.families.structure import require, uniform

BLOCK = "layers.{s}.blocks.{b}."


def attention(name: str) -> str:
    """Return the key prefix of a block's self-attention in the Transformers model of the family `name`."""
    return name + ".encoder.layers.{s}.blocks.{b}.attention.self."


def shared_rules(name: str, qkv: str) -> tuple[Rule, ...]:
    """Return the key rules that both versions share, for the family `name`.

    `qkv` is the pattern of the tensors that hold query, key and value in one: "weight", or "*" to include the bias.
    """
    stage = name + ".encoder.layers.{s}."
    layer = stage + "blocks.{b}."
    return (
        Rename("patch_embed.proj.*", f"{name}.embeddings.patch_embeddings.projection.*"),
        Rename("patch_embed.norm.*", f"{name}.embeddings.norm.*"),
        Rename(BLOCK + "norm1.*", layer + "layernorm_before.*"),
        Split(f"{BLOCK}attn.qkv.{qkv}", tuple(f"{attention(name)}{part}.{qkv}" for part in ("query", "key", "value"))),
        Drop(BLOCK + "attn_mask", reason="Transformers computes the shifted-window mask in each forward pass"),
        Rename(BLOCK + "attn.proj.*", layer + "attention.output.dense.*"),
        Rename(BLOCK + "norm2.*", layer + "layernorm_after.*"),
        Rename(BLOCK + "mlp.fc1.*", layer + "intermediate.dense.*"),
        Rename(BLOCK + "mlp.fc2.*", layer + "output.dense.*"),
        # timm merges patches at the start of a stage, Transformers at the end of the one before.
        Rename("layers.{s+1}.downsample.norm.*", stage + "downsample.norm.*"),
        Rename("layers.{s+1}.downsample.reduction.*", stage + "downsample.reduction.*"),
        Rename("norm.*", f"{name}.layernorm.*"),
        Rename("head.fc.*", "classifier.*"),
    )


RULES = (
    *shared_rules("swin", qkv="*"),
    Rename(BLOCK + "attn.relative_position_bias_table", attention("swin") + "relative_position_bias_table"),
    # This buffer can be derived, but Transformers 4 reports it as missing if it is left out.
    Rename(BLOCK + "attn.relative_position_index", attention("swin") + "relative_position_index"),
)


def shared_config(model: Any, window: int) -> Config:
    """Return the config entries that both versions share, or raise `NotRepresentableError`."""
    blocks = [block for stage in model.layers for block in stage.blocks]
    structure.require_average_pooling(model.global_pool)
    structure.require_biases(model, exempt=("qkv", "reduction", "2"))  # "2" ends version 2's position bias MLP
    require(all(block.attn.proj.in_features == block.dim for block in blocks), "its attention has its own width")
    require(not any(block.always_partition for block in blocks), "it shifts windows that cover a whole feature map")
    require(
        all(side % min(side, window) == 0 for block in blocks for side in block.input_resolution),
        "its feature maps need padding, which Transformers adds before the shift and timm after it",
    )
    return {
        "image_size": uniform("input side", model.patch_embed.img_size),
        "patch_size": uniform("patch side", model.patch_embed.patch_size),
        "num_channels": model.patch_embed.proj.in_channels,
        "embed_dim": uniform("first width", (stage.blocks[0].dim // 2**s for s, stage in enumerate(model.layers))),
        "depths": [len(stage.blocks) for stage in model.layers],
        "num_heads": [stage.blocks[0].attn.num_heads for stage in model.layers],
        "window_size": window,
        "mlp_ratio": uniform("MLP ratio", (block.mlp.fc1.out_features / block.dim for block in blocks)),
        "hidden_act": structure.gelu(model),
        "layer_norm_eps": structure.epsilon(model, nn.LayerNorm, 1e-5),
        "use_absolute_embeddings": False,
        "drop_path_rate": structure.drop_path_rate(model),
        "encoder_stride": model.feature_info[-1]["reduction"],
    }


def config(model: Any) -> Config:
    """Return the Transformers config of a timm Swin Transformer, or raise `NotRepresentableError`."""
    blocks = [block for stage in model.layers for block in stage.blocks]
    window = uniform("window size", (side for block in blocks for side in block.window_size))
    return shared_config(model, window) | {"qkv_bias": blocks[0].attn.qkv.bias is not None}


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    same_names = ("patch_size", "embed_dim", "depths", "num_heads", "window_size", "mlp_ratio", "qkv_bias")
    return {key: config[key] for key in same_names}


def probes(config: Config) -> list[Probe]:
    """Return the points at which both libraries must agree: the embeddings, each stage and the final norm."""
    last_blocks = [f"layers.{s}.blocks.{depth - 1}" for s, depth in enumerate(config["depths"])]
    return [
        Probe("embeddings", "patch_embed", "embeddings"),
        *(Probe(f"stage {s}", block, f"encoder.{block}") for s, block in enumerate(last_blocks, 1)),
        Probe("final norm", "norm", "layernorm"),
    ]


LAYERS = (
    "PatchEmbed WindowAttention Softmax Mlp LayerNorm PatchMerging ClassifierHead SelectAdaptivePool2d "
    f"FastAdaptiveAvgPool FastAdaptiveMaxPool {structure.GELUS}"
)

FAMILY = Family(
    name="swin",
    title="Swin Transformer",
    paper="2103.14030",
    timm_class=SwinTransformer,
    timm_modules="swin_transformer",
    layers=f"SwinTransformerStage SwinTransformerBlock {LAYERS}",
    classifier="SwinForImageClassification",
    backbone="SwinModel",
    config=config,
    rules=lambda model: RULES,
    probes=probes,
    arguments=arguments,
    limits=("Transformers' Swin can crash on a smaller input, and must then be loaded again.",),
)
