"""Choose the devices to compute on, and compute in true fp32."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.core.progress import log


def choose(setting: str) -> torch.device:
    """Return the first of the devices that the setting stands for."""
    return choose_all(setting)[0]


def choose_all(setting: str) -> list[torch.device]:
    """Return the devices that the setting stands for.

    `auto` and `cuda` mean every GPU that PyTorch can compute on, and `cuda:N` means one. If none is usable, `auto`
    falls back to the CPU and the others raise.
    """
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
    """Return whether this build of PyTorch has kernels for the GPU.

    PyTorch reports any GPU as available, and fails only at the first operation.
    """
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError, AssertionError:  # The first use of the GPU reports this error in full.
        return True
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs within its own generation, and PTX is compiled for any later one. AMD's builds list neither.
    return not built or any(
        (int(built_major), int(built_minor)) <= (major, minor) and (kind == "compute" or int(built_major) == major)
        for kind, built_major, built_minor in built
    )


def half_precision(devices: Sequence[torch.device]) -> torch.dtype | None:
    """Return the half-precision dtype that these devices support in hardware, or None.

    Emulated half precision is several times slower than fp32.
    """
    if devices[0].type == "cuda":  # fp16 rounds eight times finer than bf16, and an overflow is rerun in fp32
        return torch.float16 if all(torch.cuda.get_device_capability(device) >= (7, 0) for device in devices) else None
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native else None


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute without gradients and in true fp32, and restore the previous settings afterwards.

    This turns off TF32, which cuDNN uses by default, and any lower `fp32_precision` that a calling program has set.
    """
    root: Any = torch.backends
    cudnn, onednn = root.cudnn, root.mkldnn
    operations = (root.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn)
    with ExitStack() as restore:
        # A setting that was written no longer follows its parent. So parents come first, and only what they do not
        # reach is written.
        for setting in (root, cudnn, *operations):
            if (before := setting.fp32_precision) != "ieee":
                restore.callback(setattr, setting, "fp32_precision", before)
                setting.fp32_precision = "ieee"
        with torch.no_grad(), machine_failures.reported():
            yield
