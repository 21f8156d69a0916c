"""Map timm's DINOv2 with register tokens to Transformers. What this module does not declare is as in plain DINOv2."""

from dataclasses import replace
from typing import Any

import torch

from pipeline.models.families import dinov2, vit
from pipeline.models.families.family import Config
from pipeline.models.families.rules import Add, Rename, Rule
from pipeline.models.families.structure import require

_NAME = "dinov2_with_registers"


def rules(model: Any) -> list[Rule]:
    """Return DINOv2's key rules, with those for the registers and for the mask token that Transformers requires."""
    how = "as zeros, since only pretraining reads it"
    return [
        *dinov2.shared_rules(_NAME, model),
        Rename("reg_token", f"{_NAME}.embeddings.register_tokens"),
        Add(f"{_NAME}.embeddings.mask_token", how, lambda: torch.zeros(1, model.embed_dim)),
    ]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm DINOv2 with registers, or raise `NotRepresentableError`."""
    base = dinov2.shared_config(model)
    require(model.no_embed_class, "its registers have position embeddings")
    return base | {"num_register_tokens": model.num_reg_tokens}


FAMILY = replace(
    dinov2.FAMILY,
    name=_NAME,
    title="DINOv2 with registers",
    paper="2309.16588",
    claims=lambda model: vit.variant(model) == "layer scale" and bool(model.num_reg_tokens),
    classifier="Dinov2WithRegistersForImageClassification",
    backbone="Dinov2WithRegistersModel",
    config=config,
    rules=rules,
    arguments=lambda config: dinov2.arguments(config) | {"reg_tokens": config["num_register_tokens"]},
)
