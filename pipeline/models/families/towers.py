"""Declare what the vision towers of CLIP, SigLIP and AIMv2 have in common."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from pipeline.models.families.rules import Add, Compute, Rename, Rule, Split
from pipeline.models.families.structure import require

PREFIX = "vision_model"
AVERAGES = "as a pooler that averages the patches"


def block_rules() -> list[Rule]:
    """Return the key rules for the embeddings, the blocks and the final norm of CLIP and SigLIP."""
    layer = PREFIX + ".encoder.layers.{b}."
    return [
        Rename("patch_embed.proj.*", f"{PREFIX}.embeddings.patch_embedding.*"),
        position_rule(PREFIX),
        Rename("blocks.{b}.norm{i}.*", layer + "layer_norm{i}.*"),
        Split("blocks.{b}.attn.qkv.*", tuple(f"{layer}self_attn.{part}_proj.*" for part in "qkv")),
        Rename("blocks.{b}.attn.proj.*", layer + "self_attn.out_proj.*"),
        Rename("blocks.{b}.mlp.fc{i}.*", layer + "mlp.fc{i}.*"),
        Rename("norm.*", f"{PREFIX}.post_layernorm.*"),
    ]


def position_rule(prefix: str) -> Rule:
    """Return the rule for the position embedding, which a tower keeps as a table without a batch axis."""
    target = f"{prefix}.embeddings.position_embedding.weight"
    return Compute("pos_embed", target, "without the batch axis", lambda t: t[0], lambda t: t[None])


def averaging_head(prefix: str, zeros: Mapping[str, tuple[int, ...]], identities: Mapping[str, int]) -> list[Rule]:
    """Return the rules that make an attention pooler average the patches, as timm does without one.

    A query of zeros weighs all patches equally, and identity matrices pass their average on. `zeros` has the shape of
    each tensor of zeros, and `identities` the side of each identity matrix.
    """
    return [
        *(Add(f"{prefix}.head.{key}", AVERAGES, partial(torch.zeros, shape)) for key, shape in zeros.items()),
        *(Add(f"{prefix}.head.{key}", AVERAGES, partial(torch.eye, side)) for key, side in identities.items()),
    ]


def require_positions(model: Any) -> None:
    """Require a position embedding for every token, and no registers."""
    require(not model.num_reg_tokens, "it has register tokens")
    require(model.pos_embed is not None, "it has no position embedding")
    require(not (model.has_class_token and model.no_embed_class), "its class token has no position embedding")
