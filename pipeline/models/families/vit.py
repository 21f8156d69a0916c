"""Map timm's plain Vision Transformer to Transformers. The other ViT families share parts of this module."""

from typing import Any

import torch
from timm.layers import LayerScale, RmsNorm
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from pipeline.models.families import structure
from pipeline.models.families.family import Config, Family, Probe
from pipeline.models.families.rules import Add, Compute, Rename, Rule, Split
from pipeline.models.families.structure import require, uniform

LAYERS = f"PatchEmbed Block Attention Mlp LayerNorm {structure.GELUS}"


def layer(name: str) -> str:
    """Return the key prefix of a block in the Transformers model of the family `name`."""
    return name + ".encoder.layer.{b}."


def attention_rules(name: str, qkv: str = "*") -> list[Rule]:
    """Return the key rules for the class token, the patch embedding, the attention and the final norm.

    `qkv` is the pattern of the tensors that hold query, key and value in one: "weight", or "*" to include the bias.
    """
    parts = tuple(f"{layer(name)}attention.attention.{part}.{qkv}" for part in ("query", "key", "value"))
    return [
        Rename("cls_token", f"{name}.embeddings.cls_token"),
        Rename("patch_embed.proj.*", f"{name}.embeddings.patch_embeddings.projection.*"),
        Split("blocks.{b}.attn.qkv." + qkv, parts),
        Rename("blocks.{b}.attn.proj.*", layer(name) + "attention.output.dense.*"),
        Rename("norm.*", f"{name}.layernorm.*"),
    ]


def block_rules(name: str, qkv: str = "*") -> list[Rule]:
    """Return `attention_rules`, and the key rules for each block's norms and MLP."""
    return [
        *attention_rules(name, qkv),
        Rename("blocks.{b}.norm1.*", layer(name) + "layernorm_before.*"),
        Rename("blocks.{b}.norm2.*", layer(name) + "layernorm_after.*"),
        Rename("blocks.{b}.mlp.fc1.*", layer(name) + "intermediate.dense.*"),
        Rename("blocks.{b}.mlp.fc2.*", layer(name) + "output.dense.*"),
    ]


def position_rule(name: str, model: Any) -> Rule:
    """Return the rule for the position embedding, which in Transformers always has a row for the class token."""
    target = f"{name}.embeddings.position_embeddings"
    if not model.no_embed_class:
        return Rename("pos_embed", target)
    how = "with a row of zeros for the class token"
    return Compute("pos_embed", target, how, lambda t: nn.functional.pad(t, (0, 0, 1, 0)), lambda t: t[:, 1:])


def rules(model: Any) -> list[Rule]:
    """Return the key rules. For a backbone, they also add the pooler that Transformers expects."""
    # Without these tensors, `ViTModel` would give a backbone a random pooler.
    how, width = "as a pooler that passes the class token on", model.embed_dim
    pooler = {"weight": lambda: torch.eye(width), "bias": lambda: torch.zeros(width)}
    return [
        *block_rules("vit"),
        position_rule("vit", model),
        Rename("head.*", "classifier.*"),
        *(Add(f"vit.pooler.dense.{key}", how, None if model.num_classes else make) for key, make in pooler.items()),
    ]


def size_config(model: Any) -> Config:
    """Return the config entries for the sizes of the input, the patches and the blocks."""
    attention = model.blocks[0].attn
    require(attention.proj.in_features == model.embed_dim, "its attention has its own width")
    require(not model.patch_embed.dynamic_img_pad, "it pads its input")
    if model.pos_embed is not None and not model.patch_embed.strict_img_size:
        is_own_size = tuple(model.patch_embed.img_size) == tuple(model.pretrained_cfg["input_size"][1:])
        require(is_own_size, "it resamples its position embedding for its input, which Transformers does otherwise")
    return {
        "image_size": uniform("input side", model.patch_embed.img_size),
        "patch_size": uniform("patch side", model.patch_embed.patch_size),
        "num_channels": model.patch_embed.proj.in_channels,
        "hidden_size": model.embed_dim,
        "num_hidden_layers": len(model.blocks),
        "num_attention_heads": attention.num_heads,
    }


def shared_config(model: Any, without_bias: str = "qkv") -> Config:
    """Return `size_config` and the layer norms' epsilon. Only the layers called `without_bias` may lack a bias."""
    structure.require_biases(model, exempt=(without_bias,))
    return size_config(model) | {"layer_norm_eps": structure.epsilon(model, nn.LayerNorm)}


def require_pooling(model: Any, *allowed: str) -> None:
    """Require a norm after the last block, and then one of these kinds of pooling, by timm's names for them."""
    words = {"token": "the class token", "avg": "the average", "map": "attention", "": "nothing"}
    found, wanted = words.get(model.global_pool, model.global_pool), words[allowed[0]]
    require(model.global_pool in allowed, f"it pools by {found}, and Transformers by {wanted}")
    require(type(model.norm) is not nn.Identity, "it has no norm after its last block")


def class_token_config(model: Any) -> Config:
    """Return `shared_config` and `qkv_bias`, for a model that must pool by taking its class token."""
    require(type(model.norm_pre) is nn.Identity, "it has a norm before its first block")
    require_pooling(model, "token")
    require(model.pos_embed is not None, "it has no position embedding")
    return shared_config(model) | {"qkv_bias": model.blocks[0].attn.qkv.bias is not None}


def mlp_config(model: Any) -> Config:
    """Return the config entries for the width and the activation of the blocks' MLPs."""
    return {"intermediate_size": model.blocks[0].mlp.fc1.out_features, "hidden_act": structure.gelu(model)}


def config(model: Any) -> Config:
    """Return the Transformers config of a timm Vision Transformer, or raise `NotRepresentableError`."""
    base = class_token_config(model) | mlp_config(model)
    require(not model.num_reg_tokens, "it has register tokens")
    return base if model.num_classes else base | {"pooler_act": "linear"}


def size_arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that set the patch size, widths, depth and number of heads."""
    return {
        "patch_size": config["patch_size"],
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config.get("mlp_ratio") or config["intermediate_size"] / config["hidden_size"],
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    act_layer = structure.act_layer(config["hidden_act"])
    return size_arguments(config) | {"qkv_bias": config["qkv_bias"], "act_layer": act_layer}


def probes(config: Config, final_norm: tuple[str, str] = ("norm", "layernorm")) -> list[Probe]:
    """Return where both libraries must agree: the embeddings, each quarter of the blocks and the final norm.

    `final_norm` has that module's names in timm and in Transformers.
    """
    depth = config["num_hidden_layers"]
    quarters = sorted({max(1, depth * quarter // 4) for quarter in (1, 2, 3, 4)})
    return [
        Probe("embeddings", "pos_drop", "embeddings"),
        *(Probe(f"block {b}", f"blocks.{b - 1}", rf"(encoder\.|model\.)?layers?\.{b - 1}") for b in quarters),
        Probe("final norm", *final_norm),
    ]


def variant(model: Any) -> str:
    """Return the trait that decides which family claims one of timm's Vision Transformers."""
    if structure.modules_of(model.blocks[0], LayerScale):
        return "layer scale"
    if structure.modules_of(model.blocks[0], RmsNorm):
        return "RMS norm"
    if type(model.norm_pre) is not nn.Identity:
        return "first norm"
    return "plain" if model.has_class_token else "no class token"


FAMILY = Family(
    name="vit",
    title="Vision Transformer",
    paper="2010.11929",
    timm_class=VisionTransformer,
    timm_modules="vision_transformer vision_transformer_hybrid deit",
    claims=lambda model: variant(model) == "plain",
    layers=LAYERS,
    classifier="ViTForImageClassification",
    backbone="ViTModel",
    config=config,
    rules=rules,
    probes=probes,
    arguments=arguments,
)
