"""Swin Transformer, version 1."""

from typing import Any

from timm.models.swin_transformer import SwinTransformer
from torch import nn

from pipeline.families.family import Family, Probe, require, uniform
from pipeline.families.rules import Drop, Rename, Split

_BLOCK = "layers.{s}.blocks.{b}."
_LAYER = "swin.encoder.layers.{s}.blocks.{b}."
_SELF = _LAYER + "attention.self."

RULES = (
    Rename("patch_embed.proj.*", "swin.embeddings.patch_embeddings.projection.*"),
    Rename("patch_embed.norm.*", "swin.embeddings.norm.*"),
    Rename(_BLOCK + "norm1.*", _LAYER + "layernorm_before.*"),
    Split(_BLOCK + "attn.qkv.*", (_SELF + "query.*", _SELF + "key.*", _SELF + "value.*")),
    Rename(_BLOCK + "attn.relative_position_bias_table", _SELF + "relative_position_bias_table"),
    # Only a derived buffer, but Transformers 4 reports it as missing.
    Rename(_BLOCK + "attn.relative_position_index", _SELF + "relative_position_index"),
    Drop(_BLOCK + "attn_mask", reason="Transformers computes the shifted-window mask in each forward pass"),
    Rename(_BLOCK + "attn.proj.*", _LAYER + "attention.output.dense.*"),
    Rename(_BLOCK + "norm2.*", _LAYER + "layernorm_after.*"),
    Rename(_BLOCK + "mlp.fc1.*", _LAYER + "intermediate.dense.*"),
    Rename(_BLOCK + "mlp.fc2.*", _LAYER + "output.dense.*"),
    # timm merges patches at the start of a stage, Transformers at the end of the one before.
    Rename("layers.{s+1}.downsample.norm.*", "swin.encoder.layers.{s}.downsample.norm.*"),
    Rename("layers.{s+1}.downsample.reduction.*", "swin.encoder.layers.{s}.downsample.reduction.*"),
    Rename("norm.*", "swin.layernorm.*"),
    Rename("head.fc.*", "classifier.*"),
)


def config(model: Any) -> dict[str, Any]:
    blocks = [block for stage in model.layers for block in stage.blocks]
    norms = [model.patch_embed.norm, model.norm, *(block.norm1 for block in blocks)]
    window = uniform("window size", (side for block in blocks for side in block.window_size))
    require(
        all(type(norm) is nn.LayerNorm and norm.eps == 1e-5 for norm in norms),
        "Transformers fixes the embedding and patch-merging norms to LayerNorm with epsilon 1e-5",
    )
    require(model.global_pool == "avg", "Transformers always averages the last feature map")
    require(all(block.attn.proj.in_features == block.dim for block in blocks), "its attention has its own width")
    require(not any(block.always_partition for block in blocks), "it shifts windows that cover a whole feature map")
    require(
        all(side % window == 0 for block in blocks for side in block.input_resolution),
        "its feature maps need padding, which Transformers adds before the shift and timm after it",
    )
    return {
        "image_size": uniform("input side", model.patch_embed.img_size),
        "patch_size": uniform("patch side", model.patch_embed.patch_size),
        "num_channels": model.patch_embed.proj.in_channels,
        "embed_dim": model.patch_embed.proj.out_channels,
        "depths": [len(stage.blocks) for stage in model.layers],
        "num_heads": [stage.blocks[0].attn.num_heads for stage in model.layers],
        "window_size": window,
        "mlp_ratio": uniform("MLP ratio", (block.mlp.fc1.out_features / block.dim for block in blocks)),
        "qkv_bias": blocks[0].attn.qkv.bias is not None,
        "hidden_act": "gelu",  # timm's Swin has no other
        "layer_norm_eps": model.norm.eps,
        "use_absolute_embeddings": False,
        "drop_path_rate": round(getattr(blocks[-1].drop_path1, "drop_prob", 0.0), 6),
        "encoder_stride": model.feature_info[-1]["reduction"],
    }


def probes(model: Any) -> list[Probe]:
    last_blocks = [f"layers.{s}.blocks.{len(stage.blocks) - 1}" for s, stage in enumerate(model.layers)]
    return [
        Probe("embeddings", "patch_embed", "swin.embeddings"),
        *(Probe(f"stage {s}", block, f"swin.encoder.{block}") for s, block in enumerate(last_blocks, 1)),
        Probe("final norm", "norm", "swin.layernorm"),
    ]


FAMILY = Family("swin", SwinTransformer, "SwinForImageClassification", config, RULES, probes)
