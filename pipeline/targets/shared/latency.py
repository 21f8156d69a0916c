"""Measures how long a runtime takes for one photo."""

import statistics
import time
from collections.abc import Callable

import torch

from pipeline.models import folders, probes
from pipeline.models.records import ModelFiles

RUNS, SECONDS = 15, 0.5  # It stops at whichever comes first, but not before three runs.


def median_ms(run: Callable[[], object]) -> float:
    """Return the median time of `run`. Its first call, which allocates and tunes, does not count."""
    run()
    times: list[float] = []
    while len(times) < 3 or (len(times) < RUNS and sum(times) < SECONDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)


def of_pytorch(model: ModelFiles) -> float:
    """Return the time of a model's own forward pass on the CPU, where the exports are timed too."""
    folder = folders.of(model)
    module, pixels = folder.load(), probes.batch(folder.transform())[:1]
    with torch.inference_mode():
        return median_ms(lambda: module(pixels))
