"""Map timm's CLIP vision tower, a Vision Transformer with a norm before its first block, to Transformers."""

from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer

from pipeline.models.families import structure, towers, vit
from pipeline.models.families.family import Config, Family, Probe
from pipeline.models.families.rules import Compute, Constant, Rename, Rule
from pipeline.models.families.towers import PREFIX


def rules(model: Any) -> list[Rule]:
    """Return the key rules. timm gives the projection a bias of zeros, which CLIP itself lacks."""
    class_token = f"{PREFIX}.embeddings.class_embedding"
    head: list[Rule] = [
        Rename("head.weight", "visual_projection.weight"),
        Constant("head.bias", "zero", lambda: torch.zeros(model.num_classes)),
    ]
    return [
        *towers.block_rules(),
        Compute("cls_token", class_token, "without the batch axis", lambda t: t[0, 0], lambda t: t[None, None]),
        Rename("norm_pre.*", f"{PREFIX}.pre_layrnorm.*"),
        *(head if model.num_classes else []),
    ]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm CLIP tower, or raise `NotRepresentableError`."""
    vit.require_pooling(model, "token")
    towers.require_positions(model)
    base = vit.shared_config(model, without_bias="patch_embed.proj") | vit.mlp_config(model)
    return base | {"projection_dim": model.num_classes} if model.num_classes else base


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return vit.size_arguments(config) | {"act_layer": structure.act_layer(config["hidden_act"])}


def probes(config: Config) -> list[Probe]:
    """Return the probes of a Vision Transformer. Transformers gives the final norm only the class token."""
    return vit.probes(config, final_norm=("head_drop", "post_layernorm"))


FAMILY = Family(
    name="clip_vision_model",
    title="CLIP",
    paper="2103.00020",
    timm_class=VisionTransformer,
    timm_modules="vision_transformer",
    claims=lambda model: vit.variant(model) == "first norm",
    layers=vit.LAYERS,
    # `CLIPForImageClassification` skips the final norm and averages the patches, so it holds no classifier of timm.
    classifier="CLIPVisionModelWithProjection",
    projects=True,
    backbone="CLIPVisionModel",
    tower=PREFIX,
    config=config,
    rules=rules,
    probes=probes,
    arguments=arguments,
)
