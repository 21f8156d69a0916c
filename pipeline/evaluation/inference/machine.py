"""How much work this machine takes at once, within a container's limits. Imports no torch."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import loky
import psutil

_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_USUAL_AREA = 224 * 224
_MAX_CPU_LANES = 8  # more would queue for the interpreter's lock


class Layout(NamedTuple):
    lanes: int  # batches in progress at once
    threads: int  # of each lane
    batch: int


def cores() -> int:
    return int(loky.cpu_count())


def memory() -> int:
    """Bytes in all, not those now free, so that each run on a machine has the same layout and the same rounding."""
    limits = [psutil.virtual_memory().total]
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return int(min(limits))


def decoders() -> int:
    return max(1, min(cores() - 1, memory() // 500_000_000))


def on_cpu(cores: int, memory: int, area: int) -> Layout:
    """Small batches on one core each stay in its cache, and never wait for another core."""
    threads = math.ceil(cores / max(1, min(_MAX_CPU_LANES, memory // 1_000_000_000)))
    return Layout(cores // threads, threads, min(32, max(1, 4 * threads * _USUAL_AREA // area)))


def on_gpus(gpus: int, memory: int, area: int) -> Layout:
    """Two lanes a GPU, so that one transfers while the other computes. `memory` is the smallest GPU's."""
    usual_batch = min(256, memory // 200_000_000)
    return Layout(2 * gpus, 1, min(1024, max(1, usual_batch * _USUAL_AREA // area)))
