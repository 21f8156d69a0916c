"""Map timm's DINOv3, a Vision Transformer with rotary positions, to Transformers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from timm.layers import RotaryEmbeddingDinoV3, SwiGLU
from timm.models.eva import Eva
from torch import nn

from pipeline.models.families import structure, vit
from pipeline.models.families.family import Config, Family, Quirk
from pipeline.models.families.rules import Add, Drop, Rename, Rule, Split
from pipeline.models.families.structure import require

_NAME = "dinov3_vit"
_LAYER = _NAME + ".layer.{b}."
_ROUNDING = 1e-5  # the most by which fp32 can move the sine of an angle of up to one turn, with a margin

RULES = (
    Rename("cls_token", f"{_NAME}.embeddings.cls_token"),
    Rename("reg_token", f"{_NAME}.embeddings.register_tokens"),
    Rename("patch_embed.proj.*", f"{_NAME}.embeddings.patch_embeddings.*"),
    Drop("rope.periods", reason="Transformers derives it from the config"),
    Drop("rope.pos_embed_cached", reason="Transformers derives it from the config"),
    Rename("blocks.{b}.norm{i}.*", _LAYER + "norm{i}.*"),
    Rename("blocks.{b}.gamma_{i}", _LAYER + "layer_scale{i}.lambda1"),
    Split("blocks.{b}.attn.qkv.weight", tuple(f"{_LAYER}attention.{part}_proj.weight" for part in "qkv")),
    Rename("blocks.{b}.attn.q_bias", _LAYER + "attention.q_proj.bias"),
    Drop("blocks.{b}.attn.k_bias", reason="it is a constant zero"),
    Rename("blocks.{b}.attn.v_bias", _LAYER + "attention.v_proj.bias"),
    Rename("blocks.{b}.attn.proj.*", _LAYER + "attention.o_proj.*"),
    Rename("blocks.{b}.mlp.fc2.*", _LAYER + "mlp.down_proj.*"),
    Rename("norm.*", f"{_NAME}.norm.*"),
)


def rules(model: Any) -> list[Rule]:
    """Return the key rules, with those for the model's kind of MLP and for the mask token."""
    gated = type(model.blocks[0].mlp) is SwiGLU
    first_layers = {"fc1_g": "gate_proj", "fc1_x": "up_proj"} if gated else {"fc1": "up_proj"}
    how = "as zeros, since only pretraining reads it"
    return [
        *RULES,
        *(Rename("blocks.{b}.mlp." + f"{ours}.*", f"{_LAYER}mlp.{theirs}.*") for ours, theirs in first_layers.items()),
        Add(f"{_NAME}.embeddings.mask_token", how, lambda: torch.zeros(1, 1, model.embed_dim)),
    ]


def config(model: Any) -> Config:
    """Return the Transformers config of a timm DINOv3, or raise `NotRepresentableError`."""
    difference = "it pools by the average, and Transformers by the class token, as timm does with global_pool=token"
    require(model.global_pool != "avg", difference)
    vit.require_pooling(model, "token")
    rope, block = model.rope, model.blocks[0]
    grid = (rope.rotate_half, rope.normalize_coords, rope.grid_offset, rope.grid_indexing, rope.min_period)
    require(grid == (True, "separate", 0, "ij", None), "its rotary positions lie on another grid")
    require(model.reg_token is not None, "it has no register tokens")
    require(block.gamma_1 is not None and block.gamma_2 is not None, "it has no layer scale")
    gated, has_bias = type(block.mlp) is SwiGLU, block.attn.q_bias is not None
    return vit.shared_config(model) | {
        "image_size": model.pretrained_cfg["input_size"][-1],  # Both libraries take any size.
        "intermediate_size": block.mlp.fc2.in_features,
        "hidden_act": "silu" if gated else structure.gelu(model),
        "use_gated_mlp": gated,
        "num_register_tokens": model.reg_token.shape[1],
        "rope_theta": rope.temperature,
        "query_bias": has_bias,
        "key_bias": False,
        "value_bias": has_bias,
        "proj_bias": True,
        "mlp_bias": True,
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    return vit.size_arguments(config) | {
        "qkv_bias": config["query_bias"],
        "swiglu_mlp": config["use_gated_mlp"],
        "swiglu_align_to": 8 if config["use_gated_mlp"] else 0,  # Without this, timm builds another gated layer.
        "num_reg_tokens": config["num_register_tokens"],
        "rope_temperature": config["rope_theta"],
    }


@contextmanager
def _rounded_rotations(model: Any, pixels: torch.Tensor) -> Iterator[None]:
    """Give timm's blocks Transformers' table of rotations, but only if it is timm's own within rounding."""
    from transformers.models.dinov3_vit.modeling_dinov3_vit import DINOv3ViTConfig, DINOv3ViTRotaryEmbedding

    cos, sin = DINOv3ViTRotaryEmbedding(DINOv3ViTConfig(**config(model))).to(pixels).eval()(pixels)
    table = torch.cat([sin, cos], -1)

    def substitute(block: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        is_same = (kwargs["rope"] - table).abs().max() <= _ROUNDING
        return args, kwargs | {"rope": table} if is_same else kwargs

    with ExitStack() as stack:
        for block in model.blocks:
            stack.enter_context(block.register_forward_pre_hook(substitute, with_kwargs=True))
        yield


FAMILY = Family(
    name=_NAME,
    title="DINOv3",
    paper="2508.10104",
    timm_class=Eva,
    timm_modules="eva",
    claims=lambda model: type(model.rope) is RotaryEmbeddingDinoV3,
    layers=f"PatchEmbed RotaryEmbeddingDinoV3 EvaBlock EvaAttention Mlp SwiGLU SiLU LayerNorm {structure.GELUS}",
    classifier=None,
    backbone="DINOv3ViTModel",
    config=config,
    rules=rules,
    probes=lambda config: vit.probes(config, final_norm=("norm", "norm")),
    arguments=arguments,
    quirk=Quirk("Transformers rounds the rotary positions otherwise", _rounded_rotations),
)
