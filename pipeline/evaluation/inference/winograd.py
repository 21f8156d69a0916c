"""Compute a 3x3 convolution with a quarter of its multiplications, by Winograd's algorithm on tiles of 4x4 outputs.

Neither oneDNN nor ONNX Runtime has it for AVX2. `engines` checks the result against the published model.
"""

import torch
from torch import nn
from torch.nn import functional

from pipeline.evaluation.inference.layers import Layer

_OUTPUTS, _INPUTS = 4, 6  # along one side of a tile
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # These round less than the usual whole numbers.
_FEWEST_CHANNELS = 64  # With fewer, transforming the tiles costs more than it saves.


def suits(layer: nn.Module) -> bool:
    """Return whether the layer is a convolution that this algorithm computes sooner on this CPU."""
    # With AVX-512, oneDNN multiplies twice as fast, and the transforms do not.
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
    )


def convolution(weight: torch.Tensor, bias: torch.Tensor | None) -> Layer:
    """Return the convolution with these weights, a stride of 1 and a padding of 1, in fp32."""
    of_input, of_weights, to_output = (
        torch.kron(matrix.contiguous(), matrix.contiguous()).float()
        for matrix in (_powers(_INPUTS).inverse().T, _powers(3), _powers(_OUTPUTS).T)
    )
    filters, channels = weight.shape[:2]
    weights = (of_weights @ weight.detach().permute(2, 3, 1, 0).reshape(9, -1)).view(-1, channels, filters)
    shift = torch.zeros(filters) if bias is None else bias.detach()

    def forward(x: torch.Tensor) -> torch.Tensor:
        count, _, height, width = x.shape
        spare_rows, spare_columns = -height % _OUTPUTS, -width % _OUTPUTS
        padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + spare_columns, 1, 1 + spare_rows))
        tiles = padded.unfold(1, _INPUTS, _OUTPUTS).unfold(2, _INPUTS, _OUTPUTS)
        rows, columns = tiles.shape[1:3]
        transformed = of_input @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(len(weights), -1)
        products = transformed.view(len(weights), -1, channels) @ weights
        outputs = (to_output @ products.flatten(1)).view(_OUTPUTS, _OUTPUTS, count, rows, columns, filters)
        result = x.new_empty(count, rows, _OUTPUTS, columns, _OUTPUTS, filters)
        torch.add(outputs.permute(2, 3, 0, 4, 1, 5), shift, out=result)
        return result.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().permute(0, 3, 1, 2)

    return forward


def _powers(terms: int) -> torch.Tensor:
    """Return the matrix that evaluates a polynomial with this many terms at each point, and last at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])
