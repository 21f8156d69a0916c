"""Map timm's DeiT with a distillation token to Transformers. A DeiT without one is a plain Vision Transformer."""

from typing import Any

from timm.models.deit import VisionTransformerDistilled

from pipeline.models.families import vit
from pipeline.models.families.family import Config, Family
from pipeline.models.families.rules import Rename
from pipeline.models.families.structure import require

RULES = (
    *vit.block_rules("deit"),
    Rename("dist_token", "deit.embeddings.distillation_token"),
    Rename("pos_embed", "deit.embeddings.position_embeddings"),
    Rename("head.*", "cls_classifier.*"),
    Rename("head_dist.*", "distillation_classifier.*"),
)


def config(model: Any) -> Config:
    """Return the Transformers config of a timm distilled DeiT, or raise `NotRepresentableError`."""
    require(not model.no_embed_class, "its two tokens have no position embedding")
    return vit.config(model)


FAMILY = Family(
    name="deit",
    title="distilled DeiT",
    paper="2012.12877",
    timm_class=VisionTransformerDistilled,
    timm_modules="deit",
    layers=vit.LAYERS,
    classifier="DeiTForImageClassificationWithTeacher",
    backbone=None,  # timm averages the two tokens, and `DeiTModel` takes the first
    config=config,
    rules=lambda model: RULES,
    probes=vit.probes,
    arguments=vit.arguments,
    limits=("The class that averages both heads computes no loss. Fine-tune with `DeiTForImageClassification`.",),
)
