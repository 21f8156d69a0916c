"""Runs batches side by side, on a few cores each or on every GPU, and in smaller parts when memory runs out."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import batched, count, cycle, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.evaluation.inference import machine
from pipeline.evaluation.inference.answers import Answers, summarise
from pipeline.evaluation.inference.engines import Engine


@contextmanager
def one_thread() -> Iterator[int]:
    """Keeps this thread's torch off the cores that decode. Yields the number of cores that lanes may use."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield min(before, machine.cores())
    finally:
        torch.set_num_threads(before)


class Streams:
    def __init__(self, places: Sequence[torch.device], cores: int, input_shape: Sequence[int], photos: int) -> None:
        area = math.prod(input_shape[-2:])
        if places[0].type == "cuda":
            memory = min(torch.cuda.get_device_properties(place).total_memory for place in places)
            self._layout = machine.on_gpus(len(places), memory, area)
        else:
            self._layout = machine.on_cpu(cores, machine.memory(), area)
        self._lanes = [
            (place, torch.cuda.Stream(place) if place.type == "cuda" else None)
            for place in islice(cycle(places), self._layout.lanes)
        ]
        self._batch = self._fits = min(self._layout.batch, photos)

    def answers[T](
        self,
        engine: Engine,
        collate: Callable[[Sequence[T], torch.device], torch.Tensor],
        photos: Iterable[T],
        truths: NDArray[np.int64],
        advance: Callable[[int], None],
    ) -> Answers:
        def answer(batch: Sequence[T], start: int, lane: tuple[torch.device, Any]) -> Answers:
            place, stream = lane
            on_stream: AbstractContextManager[Any] = torch.cuda.stream(stream) if stream else nullcontext()
            with torch.inference_mode(), on_stream:
                logits = self._logits(lambda part: engine.forwards[place](collate(part, place)), list(batch))
                return summarise(logits, truths[start : start + len(batch)], exact=engine.precision == "fp32")

        batches, starts = batched(photos, self._batch, strict=False), count(0, self._batch)
        done = []
        with ThreadPoolExecutor(len(self._lanes), initializer=self._start_lane) as pool:
            for answered in pool.map(answer, batches, starts, cycle(self._lanes), buffersize=2 * len(self._lanes)):
                done.append(answered)
                advance(len(answered))
        return np.concatenate(done)

    def _start_lane(self) -> None:
        torch.get_num_threads()  # or torch sets this thread up later, with whichever number was set last
        torch.set_num_threads(self._layout.threads)
        torch.set_flush_denormal(True)  # masked attention makes many, which slow a CPU severalfold

    def _logits[T](self, forward: Callable[[list[T]], torch.Tensor], batch: list[T]) -> torch.Tensor:
        while True:
            size = self._fits
            # Always full: another shape may round differently, and a photo's answer must not depend on its place.
            padded = batch + batch[:1] * (-len(batch) % size)
            try:
                return torch.cat([forward(padded[n : n + size]) for n in range(0, len(padded), size)])[: len(batch)]
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not machine_failures.is_out_of_memory(error):
                    raise
            self._fits = min(self._fits, size // 2)
            log.info("  out of memory; going on in batches of %d", self._fits)
