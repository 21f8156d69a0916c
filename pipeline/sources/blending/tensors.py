"""A blend of two state dicts."""

from collections.abc import Mapping

import torch

from pipeline.formats.tensors import same_bits
from pipeline.sources.blending import mixing
from pipeline.training.checkpoint import Tensors


def blend(a: Mapping[str, torch.Tensor], b: Mapping[str, torch.Tensor], alpha: float) -> Tensors:
    ours, theirs = ({key: tuple(tensor.shape) for key, tensor in side.items()} for side in (a, b))
    mixing.require_equal(ours, theirs, "the shape of {}")
    return {key: _mixed(key, tensor, b[key], alpha) for key, tensor in a.items()}


def _mixed(key: str, a: torch.Tensor, b: torch.Tensor, alpha: float) -> torch.Tensor:
    if any(t.element_size() == 1 and t.dtype != torch.bool for t in (a, b)):
        mixing.refuse(f"{key} is in 8 bits, with scales that hold for its own weights only")
    if same_bits(a, b):
        return a.clone()  # a view would take its whole buffer into the file
    if not (a.is_floating_point() and b.is_floating_point()):
        if not key.endswith("num_batches_tracked"):
            mixing.refuse(f"{key} holds whole numbers that differ")
        return mixing.heavier(a, b, alpha).clone()
    exact = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
    mixed: torch.Tensor = mixing.mix(a.to(exact), b.to(exact), alpha)
    return mixed.to(a.dtype if a.dtype == b.dtype else exact, copy=alpha in (0, 1))
