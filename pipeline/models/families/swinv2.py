"""Map timm's Swin Transformer V2 to Transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from timm.models.swin_transformer_v2 import SwinTransformerV2

from pipeline.models.families import structure, swin
from pipeline.models.families.family import Config, Family, Quirk
from pipeline.models.families.rules import Drop, Rename
from pipeline.models.families.structure import uniform

# The prefixes of a block's attention in timm and in Transformers.
_SOURCE, _TARGET = swin.BLOCK + "attn.", swin.attention("swinv2")

RULES = (
    *swin.shared_rules("swinv2", qkv="weight"),
    Rename(_SOURCE + "q_bias", _TARGET + "query.bias"),
    Drop(_SOURCE + "k_bias", reason="it is a constant zero"),
    Rename(_SOURCE + "v_bias", _TARGET + "value.bias"),
    Rename(_SOURCE + "logit_scale", _TARGET + "logit_scale"),
    Rename(_SOURCE + "cpb_mlp.{i}.*", _TARGET + "continuous_position_bias_mlp.{i}.*"),
    Drop(_SOURCE + "relative_coords_table", reason="Transformers derives it from the config"),
    Drop(_SOURCE + "relative_position_index", reason="Transformers derives it from the config"),
)


def config(model: Any) -> Config:
    """Return the Transformers config of a timm Swin Transformer V2, or raise `NotRepresentableError`."""
    attentions = [stage.blocks[0].attn for stage in model.layers]
    # The first stage has the full window. Both libraries shrink it in a stage whose feature map is smaller.
    return swin.shared_config(model, uniform("window side", attentions[0].window_size)) | {
        "qkv_bias": attentions[0].q_bias is not None,
        "pretrained_window_sizes": [uniform("window side", layer.pretrained_window_size) for layer in attentions],
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return swin.arguments(config) | {
        "pretrained_window_sizes": config["pretrained_window_sizes"],
        "act_layer": structure.act_layer(config["hidden_act"]),
    }


@contextmanager
def _doubled_masks(model: Any, pixels: Any) -> Iterator[None]:
    masks = {module: mask for module in model.modules() if (mask := getattr(module, "attn_mask", None)) is not None}
    try:
        for block, mask in masks.items():
            block.attn_mask = 2 * mask
        yield
    finally:
        for block, mask in masks.items():
            block.attn_mask = mask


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
    quirk=Quirk("Transformers adds the shifted-window mask twice", _doubled_masks),
)
