"""Map timm's Vision Transformers with layer scale, such as DINOv2 and DeiT III, to Transformers' DINOv2."""

from typing import Any

from timm.layers import GluMlp
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from pipeline.models.families import structure, vit
from pipeline.models.families.family import Alias, Config, Family
from pipeline.models.families.rules import Add, Compute, Rename, Rule
from pipeline.models.families.structure import require

# Transformers' head reads the class token and then the average of the patches. timm's reads only the first.
_HEAD = Compute(
    "head.weight",
    "classifier.weight",
    "with columns of zeros for the average of the patches",
    lambda weight: nn.functional.pad(weight, (0, weight.shape[1])),
    lambda weight: weight[:, : weight.shape[1] // 2],
)


def shared_rules(name: str, model: Any) -> list[Rule]:
    """Return the key rules that DINOv2 has with and without registers, for the family `name`."""
    first, second = ("weights_in", "weights_out") if type(model.blocks[0].mlp) is GluMlp else ("fc1", "fc2")
    return [
        *vit.attention_rules(name),
        vit.position_rule(name, model),
        Rename("blocks.{b}.norm{i}.*", vit.layer(name) + "norm{i}.*"),
        Rename("blocks.{b}.ls{i}.gamma", vit.layer(name) + "layer_scale{i}.lambda1"),
        Rename("blocks.{b}.mlp.fc1.*", f"{vit.layer(name)}mlp.{first}.*"),
        Rename("blocks.{b}.mlp.fc2.*", f"{vit.layer(name)}mlp.{second}.*"),
        _HEAD,
        Rename("head.bias", "classifier.bias"),
    ]


def _gated_width(width: int, ratio: int) -> int:
    """Return the inner width of Transformers' SwiGLU: two thirds of an MLP's, rounded up to a multiple of 8."""
    return (int(width * ratio * 2 / 3) + 7) // 8 * 8


def shared_config(model: Any) -> Config:
    """Return the config entries that DINOv2 has with and without registers, or raise `NotRepresentableError`."""
    base = vit.class_token_config(model)
    mlp, width = model.blocks[0].mlp, model.embed_dim
    inner, gated = mlp.fc2.in_features, type(mlp) is GluMlp
    require(gated == (type(mlp.act) is nn.SiLU) and not (gated and mlp.gate_last), "its MLP is neither GELU nor SwiGLU")
    ratio = round(inner / width * (1.5 if gated else 1))
    require(inner == (_gated_width(width, ratio) if gated else width * ratio), "its MLP ratio is no whole number")
    return base | {
        "mlp_ratio": ratio,
        "use_swiglu_ffn": gated,
        "hidden_act": "gelu" if gated else structure.gelu(model),
    }


def arguments(config: Config) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that correspond to a Transformers config."""
    model_args = vit.arguments(config)
    if config["use_swiglu_ffn"]:
        width = config["hidden_size"]
        # timm's ratio covers both halves of the gate. The 0.5 keeps its `int(width * ratio)` from falling one short.
        model_args |= {"act_layer": "silu", "mlp_ratio": (2 * _gated_width(width, config["mlp_ratio"]) + 0.5) / width}
    return model_args


FAMILY = Family(
    name="dinov2",
    title="DINOv2",
    paper="2304.07193",
    aliases=(Alias("deit3", "DeiT III", "2204.07118"), Alias("(?!.*dinov2)", vit.FAMILY.title, vit.FAMILY.paper)),
    timm_class=VisionTransformer,
    timm_modules="vision_transformer deit",
    claims=lambda model: vit.variant(model) == "layer scale" and not model.num_reg_tokens,
    layers=f"{vit.LAYERS} LayerScale GluMlp SiLU",
    classifier="Dinov2ForImageClassification",
    backbone="Dinov2Model",
    config=lambda model: shared_config(model) | {"use_mask_token": False},
    rules=lambda model: [*shared_rules("dinov2", model), Add("dinov2.embeddings.mask_token", "for pretraining only")],
    probes=vit.probes,
    arguments=arguments,
    is_general=lambda model: bool(model.num_reg_tokens) or not model.no_embed_class,
)
