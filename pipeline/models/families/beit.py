"""Map timm's BEiT, in both versions, to Transformers."""

from typing import Any

from timm.models.beit import Beit
from torch import nn

from pipeline.models.families import structure, vit
from pipeline.models.families.family import Config, Family
from pipeline.models.families.rules import Drop, Rename
from pipeline.models.families.structure import require

# _SOURCE and _TARGET are the prefixes of a block's attention in timm and in Transformers.
_SOURCE, _LAYER = "blocks.{b}.attn.", vit.layer("beit")
_TARGET = _LAYER + "attention.attention."

RULES = (
    *vit.block_rules("beit", qkv="weight"),
    Rename("pos_embed", "beit.embeddings.position_embeddings"),
    Rename("blocks.{b}.gamma_{i}", _LAYER + "lambda_{i}"),
    Rename(_SOURCE + "q_bias", _TARGET + "query.bias"),
    Drop(_SOURCE + "k_bias", reason="it is a constant zero"),
    Rename(_SOURCE + "v_bias", _TARGET + "value.bias"),
    Rename(_SOURCE + "relative_position_bias_table", _TARGET + "relative_position_bias.relative_position_bias_table"),
    Drop(_SOURCE + "relative_position_index", reason="Transformers derives it from the config"),
    Rename("fc_norm.*", "beit.pooler.layernorm.*"),
    Rename("head.*", "classifier.*"),
)


def config(model: Any) -> Config:
    """Return the Transformers config of a timm BEiT, or raise `NotRepresentableError`."""
    block, mean_pooling = model.blocks[0], model.global_pool == "avg"
    require(block.attn.q_bias is not None, "its attention has no biases")
    require(
        model.global_pool and mean_pooling == (type(model.norm) is nn.Identity),
        "Transformers has its last norm after an average, or before the class token is taken",
    )
    return (vit.shared_config(model) | vit.mlp_config(model)) | {
        "use_absolute_position_embeddings": model.pos_embed is not None,
        "use_relative_position_bias": block.attn.relative_position_bias_table is not None,
        "use_shared_relative_position_bias": False,
        "use_mean_pooling": mean_pooling,
        "layer_scale_init_value": float(block.init_values or 0),
        "drop_path_rate": structure.drop_path_rate(model),
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return vit.size_arguments(config) | {
        "use_abs_pos_emb": config["use_absolute_position_embeddings"],
        "use_rel_pos_bias": config["use_relative_position_bias"],
        "global_pool": "avg" if config["use_mean_pooling"] else "token",
        "init_values": config["layer_scale_init_value"],
    }


FAMILY = Family(
    name="beit",
    title="BEiT",
    paper="2106.08254",
    timm_class=Beit,
    timm_modules="beit",
    layers=vit.LAYERS,
    classifier="BeitForImageClassification",
    backbone="BeitModel",
    config=config,
    rules=lambda model: RULES,
    probes=vit.probes,
    arguments=arguments,
)
