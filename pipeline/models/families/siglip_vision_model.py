"""Map timm's Vision Transformers without a class token, such as SigLIP, SigLIP 2 and I-JEPA, to Transformers."""

from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer

from pipeline.models.families import clip_vision_model, towers, vit
from pipeline.models.families.family import Alias, Config, Family
from pipeline.models.families.rules import Add, Join, Rename, Rule
from pipeline.models.families.towers import PREFIX

_HEAD = f"{PREFIX}.head."


def _attention_pooler(width: int) -> list[Rule]:
    """Return the key rules for timm's attention pooling. Transformers keeps its query, key and value in one tensor."""
    return [
        Rename("attn_pool.latent", _HEAD + "probe"),
        *(
            Join({f"attn_pool.q.{kind}": width, f"attn_pool.kv.{kind}": 2 * width}, f"{_HEAD}attention.in_proj_{kind}")
            for kind in ("weight", "bias")
        ),
        Rename("attn_pool.proj.*", _HEAD + "attention.out_proj.*"),
        Rename("attn_pool.norm.*", _HEAD + "layernorm.*"),
        Rename("attn_pool.mlp.fc{i}.*", _HEAD + "mlp.fc{i}.*"),
    ]


def _average_pooler(width: int, inner: int) -> list[Rule]:
    """Return the rules that fill Transformers' attention pooler so that it averages. Its MLP then adds nothing."""
    zeros = {
        "probe": (1, 1, width),
        "attention.in_proj_bias": (3 * width,),
        "attention.out_proj.bias": (width,),
        "layernorm.weight": (width,),
        "layernorm.bias": (width,),
        "mlp.fc1.weight": (inner, width),
        "mlp.fc1.bias": (inner,),
        "mlp.fc2.weight": (width, inner),
        "mlp.fc2.bias": (width,),
    }
    return [
        *towers.averaging_head(PREFIX, zeros, {"attention.out_proj.weight": width}),
        Add(_HEAD + "attention.in_proj_weight", towers.AVERAGES, lambda: torch.eye(width).repeat(3, 1)),
    ]


def rules(model: Any) -> list[Rule]:
    """Return the key rules, for a model that pools by attention or by the average."""
    width, inner = model.embed_dim, model.blocks[0].mlp.fc1.out_features
    pooler = _attention_pooler(width) if model.global_pool == "map" else _average_pooler(width, inner)
    return [*towers.block_rules(), *pooler]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm SigLIP tower, or raise `NotRepresentableError`."""
    vit.require_pooling(model, "map", "avg")
    towers.require_positions(model)
    return vit.shared_config(model, without_bias="") | vit.mlp_config(model) | {"vision_use_head": True}


FAMILY = Family(
    name="siglip_vision_model",
    title="SigLIP",
    paper="2303.15343",
    aliases=(
        Alias("vit_(huge|giant)_patch[0-9]+_gap", "I-JEPA", "2301.08243"),
        Alias("(?!.*siglip)", vit.FAMILY.title, vit.FAMILY.paper),
    ),
    timm_class=VisionTransformer,
    timm_modules="vision_transformer",
    claims=lambda model: vit.variant(model) == "no class token",
    layers=f"{vit.LAYERS} AttentionPoolLatent",
    classifier=None,
    backbone="SiglipVisionModel",
    tower=PREFIX,
    config=config,
    rules=rules,
    probes=lambda config: vit.probes(config, final_norm=("norm", "post_layernorm")),
    arguments=clip_vision_model.arguments,
    is_general=lambda model: model.global_pool == "map",
)
