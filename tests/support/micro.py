"""Tiny Swins in timm's registry, so that a whole release takes a second. Importing this registers them."""

from pathlib import Path

import timm
import torch
from safetensors.torch import save
from timm.models import generate_default_cfgs, register_model
from timm.models.swin_transformer import _cfg, _create_swin_transformer

BARE = "swin_micro"
NAME = "swin_micro.test_in1k"
NAME_22K = "swin_micro.test_in22k"
MORE = ["swin_micro.two_in1k", "swin_micro.three_in1k", "swin_micro.unlicensed_in1k"]
CARD = b"---\nlicense: mit\n---\n"
# A recipe that states the micro model's preprocessing and task, so that nothing is assumed for a bare checkpoint of it.
STATED = Path(__file__).with_name("micro.yaml")

_COMMON = {"hf_hub_id": "timm/", "input_size": (3, 64, 64), "pool_size": (4, 4)}
default_cfgs = generate_default_cfgs(
    {NAME: _cfg(**_COMMON), NAME_22K: _cfg(**_COMMON, num_classes=21841)}
    | {name: _cfg(**_COMMON, license=None if "unlicensed" in name else "mit") for name in MORE}
)


@register_model
def swin_micro(pretrained=False, **kwargs):
    shape = {"patch_size": 4, "window_size": 4, "embed_dim": 16, "depths": (2, 2, 2), "num_heads": (1, 2, 4)}
    return _create_swin_transformer(BARE, pretrained=pretrained, **shape | kwargs)


def register():
    """A hook for other processes; importing it does the work."""


def randomised(name, seed=0, **kwargs):
    return randomise(timm.create_model(name, **kwargs).eval(), seed)


def randomise(model, seed=0):
    """Default initialisation leaves norms, biases and statistics alike, which hides a swap of them."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            is_matrix = parameter.ndim > 1 and not key.endswith(("bias_table", "logit_scale", "pos_embed", "token"))
            mean = 1.0 if parameter.ndim == 1 and key.endswith("weight") else 0.0
            parameter.normal_(mean, parameter[0].numel() ** -0.5 if is_matrix else 0.2, generator=generator)
        for key, buffer in model.named_buffers():
            if key.endswith("running_mean"):
                buffer.normal_(0, 0.2, generator=generator)
            elif key.endswith("running_var"):
                buffer.uniform_(0.5, 1.5, generator=generator)
            elif key.endswith("num_batches_tracked"):
                buffer.random_(1, 10_000, generator=generator)
    return model


def serve(hub, name, model, card=CARD, sha=None):
    return hub.add(f"timm/{name}", {"model.safetensors": save(model.state_dict()), "README.md": card}, sha)
