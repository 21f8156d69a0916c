"""Choosing a device, and computing on it in true fp32."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.core.progress import log


def choose(setting: str) -> torch.device:
    """Return the first of the devices that the setting stands for."""
    return choose_all(setting)[0]


def choose_all(setting: str) -> list[torch.device]:
    """Return every GPU that PyTorch can compute on, unless the setting names one. For `auto`, the CPU stands in."""
    if setting == "cpu" or (setting == "auto" and not torch.cuda.is_available()):
        return [torch.device("cpu")]
    first, count = int(setting.partition(":")[2] or 0), torch.cuda.device_count()
    if first >= count:
        raise InputError(
            f"The device {setting} was asked for, but PyTorch sees {count or 'no'} GPU{'' if count == 1 else 's'}.",
            "Use --device auto or cpu, or check the driver and CUDA_VISIBLE_DEVICES.",
        )
    if usable := list(filter(_has_kernels, [first] if ":" in setting else range(count))):
        return [torch.device("cuda", index) for index in usable]
    major, minor = torch.cuda.get_device_capability(first)
    cause = f"This build of PyTorch has no kernels for the GPU's compute capability, {major}.{minor}."
    if setting != "auto":
        raise InputError(cause, "Use --device cpu, or install a build of PyTorch for this GPU.")
    log.warning("%s Computing on the CPU.", cause)
    return [torch.device("cpu")]


def _has_kernels(index: int) -> bool:
    """Return whether PyTorch was built for this GPU. It calls any GPU available, and fails at the first operation."""
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError, AssertionError:  # the first use of the GPU reports this in full
        return True
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs within its own generation, and PTX is compiled for any later one. AMD's builds list neither.
    return not built or any(
        (int(their_major), int(their_minor)) <= (major, minor) and (kind == "compute" or int(their_major) == major)
        for kind, their_major, their_minor in built
    )


def half_precision(places: Sequence[torch.device]) -> torch.dtype | None:
    """The half precision that these devices have instructions for. Emulated, it is several times slower than fp32."""
    if places[0].type == "cuda":  # fp16 rounds eight times finer than bf16, and an overflow is rerun in fp32
        return torch.float16 if all(torch.cuda.get_device_capability(place) >= (7, 0) for place in places) else None
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else None


@contextmanager
def full_precision() -> Iterator[None]:
    """Infer without TF32, which cuDNN uses by default, and without what a calling program may have enabled."""
    root: Any = torch.backends
    cudnn, onednn = root.cudnn, root.mkldnn
    backends = (root.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn)
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.no_grad(), machine_failures.reported():
            yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
