"""Run batches in parallel, on a few cores each or on every GPU, and split them when memory runs out."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import batched, count, cycle, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.evaluation.inference import machine
from pipeline.evaluation.inference.answers import Answers, in_full, summarise
from pipeline.evaluation.inference.engines import Engine


@contextmanager
def one_thread() -> Iterator[int]:
    """Limit torch to one thread here, which leaves the other cores free for decoding.

    Yield the number of cores that the streams may use.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield min(before, machine.cores())
    finally:
        torch.set_num_threads(before)


class Streams:
    """This runs a model on several streams: threads that each work on one batch on one device."""

    def __init__(self, devices: Sequence[torch.device], cores: int, input_shape: Sequence[int], photos: int) -> None:
        area = math.prod(input_shape[-2:])
        if devices[0].type == "cuda":
            memory = min(torch.cuda.get_device_properties(device).total_memory for device in devices)
            self._layout = machine.on_gpus(len(devices), memory, area)
        else:
            self._layout = machine.on_cpu(cores, machine.memory(), area)
        self._streams = [
            (device, torch.cuda.Stream(device) if device.type == "cuda" else None)
            for device in islice(cycle(devices), self._layout.streams)
        ]
        # `_part_size` is how many photos go through the model at once. It shrinks when memory runs out.
        self._batch = self._part_size = min(self._layout.batch, photos)

    def answers[T](
        self,
        engine: Engine,
        collate: Callable[[Sequence[T], torch.device], torch.Tensor],
        photos: Iterable[T],
        truths: NDArray[np.int64] | None,
        advance: Callable[[int], None],
    ) -> Answers:
        """Run the engine on all photos, and return their answers in the same order.

        `collate` turns photos into an input tensor on a device, and `advance` is called with the size of each finished
        batch. With `truths`, which holds each photo's correct output, only the best outputs are kept.
        """

        def answer(batch: Sequence[T], start: int, stream: tuple[torch.device, Any]) -> Answers:
            device, cuda_stream = stream
            with torch.inference_mode(), torch.cuda.stream(cuda_stream) if cuda_stream else nullcontext():
                logits = self._logits(lambda part: engine.forwards[device](collate(part, device)), list(batch))
                if truths is None:
                    return in_full(logits)
                return summarise(logits, truths[start : start + len(batch)], exact=engine.precision == "fp32")

        batches, starts = batched(photos, self._batch, strict=False), count(0, self._batch)
        done = []
        with ThreadPoolExecutor(len(self._streams), initializer=self._start_thread) as pool:
            for answered in pool.map(answer, batches, starts, cycle(self._streams), buffersize=2 * len(self._streams)):
                done.append(answered)
                advance(len(answered))
        return np.concatenate(done)

    def _start_thread(self) -> None:
        """Configure torch in a new worker thread."""
        torch.get_num_threads()  # initialises this thread now; later, torch would use whichever count was set last
        torch.set_num_threads(self._layout.threads)
        torch.set_flush_denormal(True)  # masked attention yields many denormals, which slow a CPU severalfold

    def _logits[T](self, forward: Callable[[list[T]], torch.Tensor], batch: list[T]) -> torch.Tensor:
        """Return a batch's logits. Whenever memory runs out, try again in parts of half the size."""
        while True:
            size = self._part_size
            # Pad to full size: another shape may round differently, and an answer must not depend on the position.
            padded = batch + batch[:1] * (-len(batch) % size)
            try:
                return torch.cat([forward(padded[n : n + size]) for n in range(0, len(padded), size)])[: len(batch)]
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not machine_failures.is_out_of_memory(error):
                    raise
            self._part_size = min(self._part_size, size // 2)
            log.info("  out of memory; going on in batches of %d", self._part_size)
