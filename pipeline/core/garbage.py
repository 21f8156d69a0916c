"""Keeps Python's cycle collector from slowing down the import of torch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Collect rarely. Importing torch makes very many objects that live until exit, and scanning them takes seconds."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], 100_000) if before[0] else 0)  # 0 means that the caller turned it off.
    try:
        yield
    finally:
        gc.set_threshold(*before)
