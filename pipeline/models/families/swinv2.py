"""Swin Transformer, version 2."""

from typing import Any

from timm.models.swin_transformer_v2 import SwinTransformerV2

from pipeline.models.families import structure, swin
from pipeline.models.families.family import Config, Family, Quirk
from pipeline.models.families.rules import Drop, Rename
from pipeline.models.families.structure import uniform

_OURS, _THEIRS = swin.BLOCK + "attn.", swin.attention("swinv2")

RULES = (
    *swin.shared_rules("swinv2", qkv="weight"),
    Rename(_OURS + "q_bias", _THEIRS + "query.bias"),
    Drop(_OURS + "k_bias", reason="it is a constant zero"),
    Rename(_OURS + "v_bias", _THEIRS + "value.bias"),
    Rename(_OURS + "logit_scale", _THEIRS + "logit_scale"),
    Rename(_OURS + "cpb_mlp.{i}.*", _THEIRS + "continuous_position_bias_mlp.{i}.*"),
    Drop(_OURS + "relative_coords_table", reason="Transformers derives it from the config"),
    Drop(_OURS + "relative_position_index", reason="Transformers derives it from the config"),
)


def config(model: Any) -> Config:
    firsts = [stage.blocks[0].attn for stage in model.layers]
    # Both libraries shrink the window in a stage that is smaller than it.
    return swin.shared_config(model, uniform("window side", firsts[0].window_size)) | {
        "qkv_bias": firsts[0].q_bias is not None,
        "pretrained_window_sizes": [uniform("window side", first.pretrained_window_size) for first in firsts],
    }


def arguments(config: Config) -> dict[str, Any]:
    return swin.arguments(config) | {
        "pretrained_window_sizes": config["pretrained_window_sizes"],
        "act_layer": structure.act_layer(config["hidden_act"]),
    }


FAMILY = Family(
    name="swinv2",
    title="Swin Transformer V2",
    paper="2111.09883",
    timm_class=SwinTransformerV2,
    timm_modules="swin_transformer_v2",
    layers=f"SwinTransformerV2Stage SwinTransformerV2Block ReLU {swin.LAYERS}",
    classifier="Swinv2ForImageClassification",
    backbone="Swinv2Model",
    config=config,
    rules=lambda model: RULES,
    probes=swin.probes,
    arguments=arguments,
    quirk=Quirk("Transformers adds the shifted-window mask twice", buffer="attn_mask", factor=2),
)
