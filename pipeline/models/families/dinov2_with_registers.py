"""DINOv2 with register tokens."""

from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer

from pipeline.models.families import dinov2, vit
from pipeline.models.families.family import Config, Family
from pipeline.models.families.rules import Add, Rename, Rule
from pipeline.models.families.structure import require

_NAME = "dinov2_with_registers"


def rules(model: Any) -> list[Rule]:
    how = "as zeros, since only pretraining reads it"
    return [
        *dinov2.shared_rules(_NAME, model),
        Rename("reg_token", f"{_NAME}.embeddings.register_tokens"),
        Add(f"{_NAME}.embeddings.mask_token", how, lambda: torch.zeros(1, model.embed_dim)),
    ]


def config(model: Any) -> Config:
    found = dinov2.shared_config(model)
    require(model.no_embed_class, "its registers have position embeddings")
    return found | {"num_register_tokens": model.num_reg_tokens}


FAMILY = Family(
    name=_NAME,
    title="DINOv2 with registers",
    paper="2309.16588",
    timm_class=VisionTransformer,
    timm_modules="vision_transformer",
    claims=lambda model: vit.is_scaled_backbone(model) and bool(model.num_reg_tokens),
    layers=dinov2.LAYERS,
    classifier=None,  # it also reads the patches' average
    backbone="Dinov2WithRegistersModel",
    config=config,
    rules=rules,
    probes=vit.probes,
    arguments=lambda config: dinov2.arguments(config) | {"reg_tokens": config["num_register_tokens"]},
)
