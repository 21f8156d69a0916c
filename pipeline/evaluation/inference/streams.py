"""Run batches in parallel, on a few cores each or on every GPU, and split them when memory runs out."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from itertools import batched, count, cycle, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.evaluation.inference import machine
from pipeline.evaluation.inference.answers import ANSWER, Answers, in_full, summarise
from pipeline.evaluation.inference.engines import Engine


def usable_cores() -> int:
    """Return how many cores the streams may use, which a calling program can lower as it does for torch."""
    return min(torch.get_num_threads(), machine.cores())


@contextmanager
def one_thread() -> Iterator[int]:
    """Limit torch to one thread here, which leaves the other cores free for decoding.

    Yield the number of cores that the streams may use.
    """
    before, cores = torch.get_num_threads(), usable_cores()
    torch.set_num_threads(1)
    try:
        yield cores
    finally:
        torch.set_num_threads(before)


def on_every_core[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `work` of each item in order, computed on the CPU's streams. Only a few items are held at a time."""
    with one_thread() as cores:
        yield from _in_parallel(machine.on_cpu(cores, machine.memory()), work, items)


def _in_parallel[R](layout: machine.Layout, work: Callable[..., R], *arguments: Iterable[Any]) -> Generator[R]:
    """Yield what `map` would, computed on a thread for each of the layout's streams."""

    def start_thread() -> None:
        torch.get_num_threads()  # initialises this thread now; later, torch would use whichever count was set last
        torch.set_num_threads(layout.threads)

    with ThreadPoolExecutor(layout.streams, initializer=start_thread) as pool:
        yield from pool.map(work, *arguments, buffersize=2 * layout.streams)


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
        self.batch = self._part_size = min(self._layout.batch, photos)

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
            torch.set_flush_denormal(True)  # Masked attention yields many denormals, which slow a CPU severalfold.
            with torch.inference_mode(), torch.cuda.stream(cuda_stream) if cuda_stream else nullcontext():
                logits = self._logits(lambda part: engine.forwards[device](collate(part, device)), list(batch))
                if truths is None:
                    return in_full(logits)
                return summarise(logits, truths[start : start + len(batch)], exact=engine.precision == "fp32")

        batches, starts = batched(photos, self.batch, strict=False), count(0, self.batch)
        done = []
        with closing(_in_parallel(self._layout, answer, batches, starts, cycle(self._streams))) as results:
            for answered in results:
                done.append(answered)
                advance(len(answered))
        return np.concatenate(done) if done else np.empty(0, ANSWER)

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
