"""Choosing a device, and computing on it in true fp32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pipeline.errors import InputError


def choose(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    if setting == "cpu":
        return torch.device("cpu")
    index, count = int(setting.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(
            f"The device {setting} was asked for, but PyTorch sees {count or 'no'} GPU{'' if count == 1 else 's'}.",
            "Use --device auto or cpu, or check the driver and CUDA_VISIBLE_DEVICES.",
        )
    return torch.device("cuda", index)


@contextmanager
def full_precision() -> Iterator[None]:
    """Infer without TF32, which cuDNN uses by default, and without what a calling program may have enabled."""
    root: Any = torch.backends
    backends = (root.cuda.matmul, root.cudnn.conv, root.mkldnn.matmul, root.mkldnn.conv)
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.no_grad():
            yield
    except torch.OutOfMemoryError as error:
        raise InputError("The GPU ran out of memory.", "Free it, choose another, or use --device cpu.") from error
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
