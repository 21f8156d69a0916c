"""Choosing a device, and computing on it in true fp32."""

from collections.abc import Iterator, Sequence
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


def choose_all(setting: str) -> list[torch.device]:
    """Every GPU, unless the setting names one."""
    first = choose(setting)
    if first.type == "cpu" or ":" in setting:
        return [first]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def half_precision(places: Sequence[torch.device]) -> torch.dtype | None:
    """The half precision that these devices have instructions for. Emulated, it is several times slower than fp32."""
    if places[0].type == "cuda":  # fp16 rounds eight times finer than bf16, and an overflow is rerun in fp32
        return torch.float16 if all(torch.cuda.get_device_capability(place) >= (7, 0) for place in places) else None
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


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
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError("The device ran out of memory.", "Free some, or choose another --device.") from error
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
