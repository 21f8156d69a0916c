"""Compares and saves PyTorch tensors."""

import torch


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    # As bytes, since 0.0 == -0.0 and NaN != NaN.
    return (a.dtype, a.shape) == (b.dtype, b.shape) and torch.equal(
        a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8)
    )
