"""Read and decode photos ahead of the model, in worker processes that can start before torch is imported."""

import hashlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

import loky

from pipeline.core.errors import InputError
from pipeline.evaluation.inference import machine
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.pixels.pixel_cache import Budget, PixelCache
from pipeline.models.preprocessing import Geometry

CHUNK = 16  # photos per task
AHEAD_BYTES = 150_000_000  # pixels to decode ahead; about what one core manages while the libraries are imported
PHOTOS_PER_WORKER = 150  # Fewer photos do not repay the time that a worker takes to start.

type Encoded = tuple[str, Path | bytes]  # a photo's name, and its file or content


class Loaded(NamedTuple):
    """This holds one photo that was read and, if the job has a geometry, decoded."""

    name: str
    sha256: str
    data: bytes  # the 8-bit pixels or, without a geometry, the encoded photo
    decoded: bool = False  # whether it was decoded in this run, rather than read from the cache
    stored: bool = False  # whether this run added it to the cache


class Job(NamedTuple):
    """A job says how to resize and crop photos, and where their pixels are cached."""

    geometry: Geometry | None  # None leaves the photos encoded
    cache: PixelCache
    reuse: bool  # whether cached pixels may be read


def _load(job: Job, store: bool, chunk: Sequence[Encoded]) -> list[Loaded]:
    """Load a chunk of photos. With `store`, add the newly decoded ones to the cache."""
    loaded = []
    for name, photo in chunk:
        content = decoding.content(name, photo)
        sha256 = hashlib.sha256(content).hexdigest()
        if not job.geometry:
            loaded.append(Loaded(name, sha256, content))
        elif job.reuse and (pixels := job.cache.read(sha256, job.geometry.nbytes)):
            loaded.append(Loaded(name, sha256, pixels))
        else:
            pixels = job.geometry.apply(decoding.decode(name, content))
            stored = job.cache.write(sha256, pixels) if store else False
            loaded.append(Loaded(name, sha256, pixels, decoded=True, stored=stored))
    return loaded


def _start_worker(parent: int) -> None:
    """Make a worker ignore Ctrl-C, which its parent reports, and exit if its parent dies."""

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


class Prefetch:
    """This iterates over `photos` in order. Loading starts on entering it, and stays a bounded distance ahead."""

    def __init__(self, job: Job, photos: Iterable[Encoded], count: int) -> None:
        self._job, self._chunks = job, batched(photos, CHUNK, strict=False)
        self._budget = Budget(job.cache.folder)
        workers = min(count // PHOTOS_PER_WORKER, machine.decoders(count)) if job.geometry else 0
        # Decoding threads would contend for the GIL. loky's processes do not rerun the calling program's script.
        self._pool: Executor = (
            loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),))
            if workers
            else ThreadPoolExecutor(machine.cores())
        )
        self._reader = ThreadPoolExecutor(1)
        self._chunks_ahead = max(2 * workers, 2, AHEAD_BYTES // (CHUNK * job.geometry.nbytes) if job.geometry else 0)
        # Each outer future reads a chunk, and its result is the future that decodes it.
        self._pending: deque[Future[Future[list[Loaded]] | None]] = deque()

    def __enter__(self) -> Self:
        self._pending.extend(self._reader.submit(self._submit_next_chunk) for _ in range(self._chunks_ahead))
        return self

    def _submit_next_chunk(self) -> Future[list[Loaded]] | None:
        """Read the next chunk and hand it to the pool. Return None if there are no more."""
        chunk = next(self._chunks, None)
        return self._pool.submit(_load, self._job, not self._budget.is_full, chunk) if chunk else None

    def __iter__(self) -> Iterator[Loaded]:
        try:
            while chunk := self._pending.popleft().result():
                self._pending.append(self._reader.submit(self._submit_next_chunk))
                loaded = chunk.result()
                for photo in loaded:
                    if photo.stored:
                        self._budget.admit(self._job.cache.path(photo.sha256), len(photo.data))
                yield from loaded
        except loky.BrokenProcessPool:
            raise InputError(
                "A process that decodes photos died.", "Free some memory, or look for a damaged or huge photo."
            ) from None

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._reader.shutdown(cancel_futures=True)
        for read in self._pending:
            if not read.cancelled() and not read.exception() and (chunk := read.result()):
                chunk.cancel()
        self._pool.shutdown()
        if failure:  # Photos that were decoded ahead were never counted. A new budget trims the cache to its limit.
            Budget(self._job.cache.folder)
