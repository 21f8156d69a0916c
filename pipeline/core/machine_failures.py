"""Tells a failure of the machine from a fault of the model or the input.

Code that turns any exception into a verdict, such as "the files do not work", asks here first. The libraries report
a busy GPU or a full disk with many types, and often wrap them, so both the types and the texts count.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.core.errors import MachineError

_OUT_OF_MEMORY = re.compile(
    r"(?i)out of memory|can(no|')t allocate memory|failed to allocate|bad_alloc|ALLOC(ATION)?_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|unable to find an engine"  # cuBLAS and cuDNN say this when memory is short
)
_GPU_ERROR = re.compile(r"CUDA (driver |runtime )?error|CU(BLAS|DNN)_STATUS_")
_BAD_CALL = re.compile(r"NOT_SUPPORTED|BAD_PARAM|INVALID_VALUE")  # these blame the model, not the GPU
_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ESTALE)
_OS_ERROR = re.compile(rf"(\[Errno|\(os error) ({'|'.join(map(str, _ERRNOS))})[\])]|can't start new thread")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` or one of its causes is a lack of memory, so that smaller batches might work."""
    return any(
        isinstance(exc, MemoryError) or type(exc).__name__ == "OutOfMemoryError" or _OUT_OF_MEMORY.search(str(exc))
        for exc in _with_causes(error)
    )


def raise_if_machine_failure(error: BaseException) -> None:
    """Raise a `MachineError` if `error` is a failure of the machine and not of the model or the input."""
    for exc in _with_causes(error):
        if isinstance(exc, MachineError):
            raise exc
    if is_out_of_memory(error):
        raise MachineError(
            f"The device ran out of memory: {_first_line(error)}",
            "Free some memory, or choose another --device. Finished stages are cached.",
        ) from error
    for exc in _with_causes(error):
        text = str(exc)
        if type(exc).__name__ == "AcceleratorError" or (_GPU_ERROR.search(text) and not _BAD_CALL.search(text)):
            raise MachineError(
                f"The GPU failed: {_first_line(exc)}",
                "Check with nvidia-smi that it is free, or choose another --device. Finished stages are cached.",
            ) from error
        if _OS_ERROR.search(text):
            raise MachineError(
                f"This machine failed: {_first_line(exc)}",
                "Check its disk, its free space and its limits, and run the command again.",
            ) from error


def raise_if_killed(program: str, status: int) -> None:
    """Raise a `MachineError` if a child process ended by SIGKILL, which no input makes a program send to itself."""
    if status == -9:
        raise MachineError(
            f"{program} was killed, most likely for lack of memory.", "Free some, and run the command again."
        )


@contextmanager
def reported() -> Iterator[None]:
    """Turn a failure of the machine into a `MachineError`, and let any other pass."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        raise_if_machine_failure(error)
        raise


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, then each error in its chain of causes."""
    while error:
        yield error
        error = error.__cause__


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
