"""The program behind both `hubship` and `python -m pipeline`."""

import atexit
import gc
import io
import os
import sys
from pathlib import Path

from pipeline import cli
from pipeline.core import garbage
from pipeline.core.invocation import program


def main() -> None:
    """Set this process up for one command, and run it."""
    atexit.register(_skip_the_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows would get another encoding than JSON's
        sys.stdout.reconfigure(encoding="utf-8")
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():  # Elsewhere PyTorch would warn that there are none.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors get huge pages, which are quicker to fill.
    with garbage.seldom_collected():
        cli.main(prog_name=program())


def _skip_the_last_collection() -> None:
    """Leave what is still alive to the operating system, which frees it about a second sooner than Python.

    Triton and ONNX would list those objects on stderr as leaks, and have no setting against that. The exit handlers
    of the command's libraries have run by now, so nothing else is left to be said there.
    """
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


if __name__ == "__main__":
    main()
