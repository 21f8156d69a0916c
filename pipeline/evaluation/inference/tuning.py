"""Speed up any model's own forward pass in PyTorch, by joining its layers and preparing their weights once."""

import copy
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from pipeline.evaluation.inference import winograd
from pipeline.evaluation.inference.layers import Layer, convolution, linear
from pipeline.evaluation.inference.observation import Observation
from pipeline.models.folders.base import output_of


def merged(module: nn.Module) -> Any:
    """Return a copy of the model in which timm has merged parallel branches, such as RepVGG's, into single layers.

    The copy shares the weights that stay as they are, so it must be given new ones and never have them written to.
    """
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in module.parameters()}
    has_branches = any(hasattr(layer, "reparameterize") for layer in module.modules())
    duplicate: Any = copy.deepcopy(module, {} if has_branches else shared)
    for layer in list(duplicate.modules()):
        if hasattr(layer, "reparameterize"):
            layer.reparameterize()
    return duplicate.eval()


def build(published: nn.Module, seen: Observation, device: torch.device, dtype: torch.dtype) -> Layer:
    """Return the model's forward pass on the device, in `dtype` between its first and its last layer."""
    module = merged(published)
    layers: dict[str, Any] = dict(module.named_modules())
    for names in seen.pairs("conv2d", "batch_norm"):
        _fold_batch_norm(*map(layers.get, names))
    with_gelu = {first for first, second in seen.pairs("linear", "gelu") if _remove_gelu(layers, first, second)}
    module.to(device)
    weighted = {name: layer for name, layer in layers.items() if isinstance(layer, nn.Linear | nn.Conv2d)}
    first, last = next(iter(weighted.values())), next(reversed(weighted.values()))
    for name, layer in weighted.items():
        # Rounding costs the most accuracy in the first and the last layer.
        layer_dtype = torch.float32 if layer in (first, last) else dtype
        layer.to(layer_dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        forward: Layer = layer.forward
        if type(layer) is nn.Linear:
            forward = linear(layer.weight, layer.bias, device, layer_dtype, gelu=name in with_gelu)
        elif device.type == "cpu" and layer_dtype == torch.float32 and winograd.suits(layer):
            forward = winograd.convolution(layer.weight, layer.bias)
        elif type(layer) is nn.Conv2d:
            forward = convolution(layer)
        if layer_dtype != dtype:
            forward = _in_fp32(forward, device, dtype if layer is first else layer_dtype)
        layer.forward = forward  # type: ignore[method-assign,assignment]

    def run(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return output_of(module(x))

    return run


def _fold_batch_norm(conv: Any, norm: Any) -> None:
    """Move a batch norm into the weights of the convolution before it, unless either does more than the usual."""
    is_plain = type(conv) in (nn.Conv2d, Conv2dSame)
    if is_plain and type(norm) in (nn.BatchNorm2d, BatchNormAct2d) and norm.track_running_stats:
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        norm.forward = getattr(norm, "act", nn.Identity()).forward


def _remove_gelu(layers: dict[str, Any], before: str, name: str) -> bool:
    """Take out an exact GELU that the linear layer before it can apply, and return whether it is one."""
    gelu = layers.get(name)
    is_gelu = type(gelu).__name__ in ("GELU", "GELUActivation") and getattr(gelu, "approximate", "none") == "none"
    if fuses := is_gelu and type(layers.get(before)) is nn.Linear:
        layers[name].forward = nn.Identity().forward
    return fuses


def _in_fp32(layer: Layer, device: torch.device, output_dtype: torch.dtype) -> Layer:
    """Wrap a layer so that it computes in fp32 even under autocast."""

    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, enabled=False):
            return layer(x.float()).to(output_dtype)

    return forward
