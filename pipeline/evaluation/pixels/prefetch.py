"""Reads and decodes photos ahead of the model, in other processes, from before torch is imported."""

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

CHUNK = 16
AHEAD_BYTES = 150_000_000  # of pixels; about what one core decodes while the libraries are imported
PHOTOS_PER_WORKER = 150  # fewer do not repay its start

type Encoded = tuple[str, Path | bytes]  # a photo's name, and its file or content


class Loaded(NamedTuple):
    name: str
    sha256: str
    data: bytes  # the pixels; without a geometry, the photo as it was read
    decoded: bool = False  # in this run
    stored: bool = False


class Job(NamedTuple):
    geometry: Geometry | None
    cache: PixelCache
    reuse: bool


def _load(job: Job, store: bool, chunk: Sequence[Encoded]) -> list[Loaded]:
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
            loaded.append(Loaded(name, sha256, pixels, True, store and job.cache.write(sha256, pixels)))
    return loaded


def _start_worker(parent: int) -> None:
    def outlive_no_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    if os.name == "posix":
        threading.Thread(target=outlive_no_parent, daemon=True).start()


class Prefetch:
    """An iterator over `photos`, in order. Work starts on entering it, and stays a bounded distance ahead."""

    def __init__(self, job: Job, photos: Iterable[Encoded], count: int) -> None:
        self._job, self._chunks = job, batched(photos, CHUNK, strict=False)
        self._budget = Budget(job.cache.folder)
        workers = min(count // PHOTOS_PER_WORKER, machine.decoders()) if job.geometry else 0
        # Processes, since threads would wait for the interpreter's lock. loky's do not rerun a caller's script.
        self._pool: Executor = (
            loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),))
            if workers
            else ThreadPoolExecutor(machine.cores())
        )
        self._reader = ThreadPoolExecutor(1)
        self._ahead = max(2 * workers, 2, AHEAD_BYTES // (CHUNK * job.geometry.nbytes) if job.geometry else 0)
        self._pending: deque[Future[Future[list[Loaded]] | None]] = deque()

    def __enter__(self) -> Self:
        self._pending.extend(self._reader.submit(self._submit) for _ in range(self._ahead))
        return self

    def _submit(self) -> Future[list[Loaded]] | None:
        chunk = next(self._chunks, None)
        return self._pool.submit(_load, self._job, not self._budget.is_full, chunk) if chunk else None

    def __iter__(self) -> Iterator[Loaded]:
        try:
            while chunk := self._pending.popleft().result():
                self._pending.append(self._reader.submit(self._submit))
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
        if failure:  # what was decoded ahead has not been accounted for
            Budget(self._job.cache.folder)
