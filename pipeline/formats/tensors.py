"""Compares PyTorch tensors exactly, and saves them so that the same tensors give the same bytes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from pipeline.core.errors import InputError

_INTEGERS_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Return whether two tensors hold the same bytes. `torch.equal` says that 0.0 is -0.0 and that NaN is not NaN."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    integers = _INTEGERS_BY_SIZE.get(a.element_size(), torch.uint8)  # Fewer and wider values compare sooner.
    return torch.equal(a.reshape(-1).view(integers), b.reshape(-1).view(integers))


def in_fp32(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the tensors with every floating-point one as fp32."""
    return {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in tensors.items()}


def save_safetensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """Write a `.safetensors` file. A tensor that has two names is copied, since the format takes none twice."""
    owner = {tensor.data_ptr(): key for key, tensor in tensors.items()}
    separate = {key: (t if owner[t.data_ptr()] == key else t.clone()).contiguous() for key, t in tensors.items()}
    try:
        save_file(separate, path, {"format": "pt"})
    except SafetensorError as error:  # This is how safetensors reports a full disk.
        raise OSError(None, str(error), str(path)) from error


def save_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    """Write a PyTorch checkpoint. It goes through a stream, since torch would store a path's name in the file."""
    with path.open("wb") as stream:
        torch.save(content, stream)


def require_finite(tensors: Mapping[str, torch.Tensor]) -> None:
    """Refuse weights that hold NaN or infinity. An attention mask may be infinite by design."""
    # A sum is finite only if every term is, and is much quicker than a test of each.
    suspects = (
        key for key, t in tensors.items() if t.is_floating_point() and not t.sum(dtype=torch.float32).isfinite()
    )
    if broken := [key for key in suspects if "mask" not in key and not tensors[key].isfinite().all()]:
        raise InputError(
            f"The weights are not finite: {len(broken)} of the tensors hold NaN or infinity, such as {broken[0]}.",
            "The training has diverged, or fp16 has overflowed. Release an earlier checkpoint.",
        )
