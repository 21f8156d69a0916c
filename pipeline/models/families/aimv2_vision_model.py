"""Map timm's AIMv2, a Vision Transformer with RMS norms, gated MLPs and no class token, to Transformers."""

from typing import Any

from timm.layers import RmsNorm, SwiGLU
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from pipeline.models.families import structure, towers, vit
from pipeline.models.families.family import Config, Family
from pipeline.models.families.rules import Rename, Rule, Split
from pipeline.models.families.structure import require

_NAME = "aimv2_vision_model"
_LAYER = _NAME + ".encoder.layers.{b}."

RULES = (
    Rename("patch_embed.proj.*", f"{_NAME}.embeddings.patch_embed.*"),
    Rename("patch_embed.norm.weight", f"{_NAME}.embeddings.rms_norm.weight"),
    towers.position_rule(_NAME),
    Rename("blocks.{b}.norm{i}.weight", _LAYER + "rms_norm{i}.weight"),
    Split("blocks.{b}.attn.qkv.weight", tuple(f"{_LAYER}attention.{part}_proj.weight" for part in "qkv")),
    Rename("blocks.{b}.attn.proj.weight", _LAYER + "attention.out_proj.weight"),
    Rename("blocks.{b}.mlp.fc1_g.weight", _LAYER + "ffn.gate_proj.weight"),
    Rename("blocks.{b}.mlp.fc1_x.weight", _LAYER + "ffn.up_proj.weight"),
    Rename("blocks.{b}.mlp.fc2.weight", _LAYER + "ffn.down_proj.weight"),
    Rename("norm.weight", f"{_NAME}.rms_norm.weight"),
)


def rules(model: Any) -> list[Rule]:
    """Return the key rules, with a pooler that averages. Without one, Transformers gives no embedding."""
    width = model.embed_dim
    zeros = {"cls_token": (1, 1, width), "output_proj.bias": (width,)}
    identities = {f"{layer}_proj.weight": width for layer in ("k", "v", "output")}
    return [*RULES, *towers.averaging_head(_NAME, zeros, identities)]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm AIMv2, or raise `NotRepresentableError`."""
    vit.require_pooling(model, "avg")
    towers.require_positions(model)
    mlp = model.blocks[0].mlp
    require(type(mlp) is SwiGLU, "its MLP is not SwiGLU")
    require(type(model.patch_embed.norm) is RmsNorm, "it has no RMS norm after its patch embedding")
    require(type(model.norm_pre) is nn.Identity, "it has a norm before its first block")
    return vit.size_config(model) | {
        "intermediate_size": mlp.fc2.in_features,
        "hidden_act": "silu",
        "rms_norm_eps": structure.epsilon(model, RmsNorm),
        "qkv_bias": False,
        "mlp_bias": False,
        "use_head": True,
        "is_native": False,
    }


FAMILY = Family(
    name=_NAME,
    title="AIMv2",
    paper="2411.14402",
    timm_class=VisionTransformer,
    timm_modules="vision_transformer",
    claims=lambda model: vit.variant(model) == "RMS norm",
    layers="PatchEmbed Block Attention SwiGLU SiLU RmsNorm",
    classifier=None,
    backbone="Aimv2VisionModel",
    config=config,
    rules=rules,
    probes=lambda config: vit.probes(config, final_norm=("norm", "rms_norm")),
    arguments=vit.size_arguments,
)
