"""Decide how much work this machine takes at once, within a container's limits. Nothing here imports torch."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import loky
import psutil

_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_USUAL_AREA = 224 * 224
_MANY_PHOTOS_PER_CORE = 1000
_MAX_CPU_STREAMS = 8  # more would only wait for the GIL


class Layout(NamedTuple):
    """A layout says how inference is spread over the machine."""

    streams: int  # batches in progress at once
    threads: int  # per stream
    batch: int  # photos per batch


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return int(loky.cpu_count())


def memory() -> int:
    """Return the total memory in bytes, or the container's limit if that is lower.

    Free memory is ignored, so that every run on a machine gets the same layout, and with it the same rounding.
    """
    limits = [psutil.virtual_memory().total]
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return int(min(limits))


def decoders(photos: int = 0) -> int:
    """Return how many workers should decode photos, which is at most one per 500 MB.

    One core is left to the imports, unless there are so many photos that a small model would then wait for them.
    """
    spare = 0 if photos >= _MANY_PHOTOS_PER_CORE * cores() else 1
    return max(1, min(cores() - spare, memory() // 500_000_000))


def on_cpu(cores: int, memory: int, area: int = _USUAL_AREA) -> Layout:
    """Return the layout for a CPU and inputs of `area` pixels.

    It prefers small batches on one core each, which stay in that core's cache and never wait for another core.
    """
    threads = math.ceil(cores / max(1, min(_MAX_CPU_STREAMS, memory // 1_000_000_000)))
    return Layout(cores // threads, threads, min(32, max(1, 4 * threads * _USUAL_AREA // area)))


def threads_of_a_shared_pool(cores: int) -> int:
    """Return how many threads a runtime may use for one run, if all streams on a CPU share its helper threads."""
    return cores - on_cpu(cores, memory()).streams + 1


def on_gpus(gpus: int, memory: int, area: int) -> Layout:
    """Return the layout for GPUs and inputs of `area` pixels. `memory` is that of the smallest GPU.

    Each GPU gets two streams, so that one transfers data while the other computes.
    """
    usual_batch = min(256, memory // 200_000_000)
    return Layout(2 * gpus, 1, min(1024, max(1, usual_batch * _USUAL_AREA // area)))
