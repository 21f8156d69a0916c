"""Run a linear layer or a convolution through the fastest library for the device."""

from collections.abc import Callable

import torch
from torch.nn import functional

type Layer = Callable[[torch.Tensor], torch.Tensor]


def linear(
    weight: torch.Tensor, bias: torch.Tensor | None, device: torch.device, dtype: torch.dtype, *, gelu: bool = False
) -> Layer:
    """Return a function that applies this linear layer in `dtype` on `device`, followed by GELU if `gelu` is set."""
    weight = weight.detach().to(device, dtype)
    bias = None if bias is None else bias.detach().to(device, dtype)
    if device.type == "cpu" and _suits_onednn(dtype):
        # torch.compile emits these operators. They are private, so `engines` tests them before relying on them.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 784)
        activation: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, *activation)
    if gelu:
        return lambda x: torch.ops.aten.gelu_(functional.linear(x.to(dtype), weight, bias))
    return lambda x: functional.linear(x.to(dtype), weight, bias)


def convolution(layer: torch.nn.Conv2d) -> Layer:
    """Return the layer's forward pass. On a CPU, its weights are put into oneDNN's order once, and not per batch."""
    weight, bias, dtype = layer.weight.detach(), layer.bias, layer.weight.dtype
    is_usual = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    has_onednn = weight.is_cpu and torch.backends.mkldnn.is_available()
    if not (has_onednn and is_usual and (dtype == torch.float32 or _suits_onednn(dtype))):
        return layer.forward
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    packed: dict[torch.Size, torch.Tensor] = {}  # The best order depends on the input's shape.

    def forward(x: torch.Tensor) -> torch.Tensor:
        if x.shape not in packed:
            packed[x.shape] = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
        x = x.to(dtype).contiguous(memory_format=torch.channels_last)
        result: torch.Tensor = torch.ops.mkldnn._convolution_pointwise(
            x, packed[x.shape], bias, *geometry, "none", [], ""
        )
        return result

    return forward


def _suits_onednn(dtype: torch.dtype) -> bool:
    """Return whether oneDNN can multiply in `dtype` on this CPU, and is the quicker library on it."""
    # MKL, torch's default, leaves AVX-512 unused on AMD's processors. With only AVX2, oneDNN is the slower one.
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    # Each half precision needs further instructions, and many CPUs with AVX-512 lack those for fp16.
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return dtype != torch.bfloat16 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
