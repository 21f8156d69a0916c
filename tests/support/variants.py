"""Small models of every family, saved by timm's own writer."""

from timm.models._hub import save_for_hf

from pipeline import recipe
from pipeline.models import description
from pipeline.models.records import ModelFiles
from pipeline.sources import timm_registry
from tests.support import micro

_SWIN = {"img_size": 64, "window_size": 4, "embed_dim": 16, "depths": [2, 2, 2], "num_heads": [1, 2, 4]}
_VIT = {"img_size": 64, "embed_dim": 24, "depth": 2, "num_heads": 2}
_DINO = _VIT | {"img_size": 56}
_CONVNEXT = {"dims": [8, 16, 24, 32], "depths": [1, 2, 1, 1]}
_RESNET = {"layers": [1, 2, 1, 1], "channels": [8, 16, 16, 32]}
_BACKBONE = {"num_classes": 0}
_CLASSIFIER = {"num_classes": 1000}
# fp32 cannot hold the positions on a grid of three patches, so each library rounds them in its own way.
_DINOV3 = _VIT | {"global_pool": "token", "pretrained_cfg_overlay": {"input_size": (3, 48, 48)}}

# name: (family, architecture, arguments)
NATIVE = {
    "swin backbone": ("swin", "swin_tiny_patch4_window7_224", _SWIN | _BACKBONE),
    "swinv2": ("swinv2", "swinv2_tiny_window8_256", _SWIN | {"window_size": 8, "pretrained_window_sizes": [4, 4, 2]}),
    "vit": ("vit", "vit_tiny_patch16_224", _VIT),
    "vit without class position": ("vit", "flexivit_small", _VIT | {"qkv_bias": False, "act_layer": "gelu_tanh"}),
    "vit backbone": ("vit", "vit_tiny_patch16_224", _VIT | _BACKBONE),
    "deit": ("deit", "deit_tiny_distilled_patch16_224", _VIT),
    "beit": ("beit", "beit_base_patch16_224", _VIT),
    "dinov2": ("dinov2", "vit_small_patch14_dinov2", _DINO),
    "dinov2 swiglu": ("dinov2_with_registers", "vit_giant_patch14_reg4_dinov2", _DINO),
    "deit3": ("dinov2", "deit3_small_patch16_224", _VIT),
    "dinov2 with registers and a head": ("dinov2_with_registers", "vit_small_patch14_reg4_dinov2", _DINO | _CLASSIFIER),
    "clip": ("clip_vision_model", "vit_base_patch32_clip_quickgelu_224", _VIT | {"num_classes": 20}),
    "clip backbone": ("clip_vision_model", "vit_base_patch16_clip_224", _VIT | _BACKBONE),
    "siglip": ("siglip_vision_model", "vit_base_patch16_siglip_224", _VIT),
    "siglip by the average": ("siglip_vision_model", "vit_giantopt_patch16_siglip_gap_256", _VIT),
    "aimv2": ("aimv2_vision_model", "aimv2_large_patch14_224", _DINO),
    "dinov3": ("dinov3_vit", "vit_small_patch16_dinov3_qkvb", _DINOV3),
    "dinov3 swiglu": ("dinov3_vit", "vit_small_plus_patch16_dinov3", _DINOV3),
    "convnext": ("convnext", "convnext_tiny", _CONVNEXT),
    "convnextv2 by convolutions": ("convnextv2", "convnextv2_atto.fcmae_ft_in1k", _CONVNEXT),
    "resnet basic": ("resnet", "resnet18", _RESNET),
    "resnet bottleneck backbone": ("resnet", "resnet50", _RESNET | _BACKBONE),
    "regnet x": ("regnet", "regnetx_002", {}),
    "regnet y": ("regnet", "regnety_002", {}),
    "bit": ("bit", "resnetv2_50x1_bit", {"channels": [128, 128, 128, 256]}),
    "efficientnet with odd maps": ("efficientnet", "tf_efficientnet_b1", {}),
    "mobilenet_v2": ("mobilenet_v2", "mobilenetv2_050", {}),
    "mobilevitv2": ("mobilevitv2", "mobilevitv2_050", {}),
}


def saved(folder, architecture, arguments, **config):
    model = micro.randomised(architecture, **arguments)
    if "clip" in architecture and 0 < model.num_classes < 1000:
        model.head.bias.detach().zero_()  # as in CLIP's projection
    folder.mkdir()
    save_for_hf(model, str(folder), model_config=config, safe_serialization=True)
    return model


def described(tag, format="auto", resolution="train"):
    """A tag as a source, without the Hub."""
    origin = timm_registry.lookup(tag)
    model = ModelFiles.of_tag(origin.id)
    settings = recipe.load([], {"configure.format": format, "configure.resolution": resolution})
    return description.describe(origin.id, model, settings.configure)
