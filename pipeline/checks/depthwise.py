"""Compute depthwise convolutions in fp64, for which PyTorch has no quick kernel."""

from itertools import product
from typing import Any

import torch
from torch.nn import functional as F

_CACHED_VALUES = 65_536  # this many values of a feature map stay in a processor's cache, with their inputs


def conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> torch.Tensor:
    """Return `F.conv2d` of these arguments.

    In fp64 on the CPU, PyTorch computes a depthwise convolution channel by channel, which takes longer than the rest
    of a network, and holds the output twice. So that one is computed here, as a weighted sum of shifted inputs.
    """
    is_depthwise = x.ndim == 4 and 1 < groups == x.shape[1] == len(weight) and weight.shape[1] == 1
    if not (is_depthwise and x.is_cpu and x.dtype == weight.dtype == torch.float64) or isinstance(padding, str):
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)
    (step_y, step_x), (pad_y, pad_x), (gap_y, gap_x) = map(_for_both_axes, (stride, padding, dilation))
    rows, columns = weight.shape[2:]
    height = (x.shape[2] + 2 * pad_y - gap_y * (rows - 1) - 1) // step_y + 1
    width = (x.shape[3] + 2 * pad_x - gap_x * (columns - 1) - 1) // step_x + 1
    if min(height, width) < 1:  # PyTorch words the error.
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)

    # The channels are the last axis within a piece, so that the innermost loop is long even in a small feature map.
    output = x.new_empty(len(x), groups, height, width)
    channels = max(16, _CACHED_VALUES // (height * width))
    for start in range(0, groups, channels):
        piece = slice(start, start + channels)
        padded = F.pad(x[:, piece].permute(0, 2, 3, 1), (0, 0, pad_x, pad_x, pad_y, pad_y)).contiguous()
        taps = weight[piece, 0].permute(1, 2, 0).contiguous()
        total = x.new_zeros(len(x), height, width, taps.shape[-1])
        for row, column in product(range(rows), range(columns)):
            shifted = padded[:, row * gap_y :: step_y, column * gap_x :: step_x]
            total.addcmul_(shifted[:, :height, :width], taps[row, column])
        output[:, piece] = (total if bias is None else total.add_(bias[piece])).permute(0, 3, 1, 2)
    return output


def _for_both_axes(value: Any) -> tuple[int, int]:
    """Return a convolution's setting, which is one number or one for each axis, as (vertical, horizontal)."""
    return (value, value) if isinstance(value, int) else (value[0], value[-1])
