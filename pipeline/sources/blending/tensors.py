"""Blend two state dicts."""

from collections.abc import Mapping

import torch

from pipeline.formats.tensors import same_bits
from pipeline.sources.blending import mixing
from pipeline.training.checkpoint import Tensors


def blend(a: Mapping[str, torch.Tensor], b: Mapping[str, torch.Tensor], alpha: float) -> Tensors:
    """Return `alpha * a + (1 - alpha) * b` for each tensor. Both must have the same keys and shapes."""
    shapes_a, shapes_b = ({key: tuple(tensor.shape) for key, tensor in side.items()} for side in (a, b))
    mixing.require_equal(shapes_a, shapes_b, "the shape of {}")
    return {key: _mix_tensors(key, tensor, b[key], alpha) for key, tensor in a.items()}


def _mix_tensors(key: str, a: torch.Tensor, b: torch.Tensor, alpha: float) -> torch.Tensor:
    """Return the blend of two tensors, computed in at least fp32 and returned in their dtype if they share one."""
    if any(t.element_size() == 1 and t.dtype != torch.bool for t in (a, b)):
        mixing.refuse(f"{key} is in 8 bits, with scales that hold for its own weights only")
    if same_bits(a, b):
        return a.clone()  # Saving a view would save its whole buffer.
    if not (a.is_floating_point() and b.is_floating_point()):
        if not key.endswith("num_batches_tracked"):
            mixing.refuse(f"{key} holds integers that differ")
        return mixing.heavier(a, b, alpha).clone()
    wide_dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
    mixed: torch.Tensor = mixing.mix(a.to(wide_dtype), b.to(wide_dtype), alpha)
    return mixed.to(a.dtype if a.dtype == b.dtype else wide_dtype, copy=alpha in (0, 1))
