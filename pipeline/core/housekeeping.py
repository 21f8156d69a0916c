"""Keeps the cache within its size limit, and never removes what a running process may be using."""

import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from pipeline.core.errors import InputError
from pipeline.core.records import Record

# The root may be a folder with other people's files, so only names of these shapes are ever removed.
_ENTRY = re.compile(r"[0-9a-f]{32}")
PIXEL_FILE = re.compile(r"[0-9a-f]{16}-[0-9a-f]{64}(\.[0-9a-f]{32})?")


class CacheSize(Record):
    """A `CacheSize` says where the cache is, how many bytes it holds, and how many a cleaning freed."""

    ok: bool
    path: Path
    bytes: int
    freed: int


def root() -> Path:
    """Return the cache's folder: `PIPELINE_CACHE`, or else `hubship` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hubship"
    return Path(os.environ.get("PIPELINE_CACHE") or default).expanduser().resolve()


def limit(variable: str, default_gb: float) -> int:
    """Return a size limit in bytes, from an environment variable that gives it in gigabytes."""
    setting = os.environ.get(variable) or default_gb
    with suppress(ValueError):
        if 0 <= float(setting) * 1e9 < math.inf:
            return int(float(setting) * 1e9)
    raise InputError(f"{variable} cannot be {setting!r}.", "Set it to a number of gigabytes; 0 keeps nothing.")


def touch(entry: Path) -> None:
    """Mark an entry as used now. The caller must hold the entry's lock."""
    os.utime(entry, ns=(time.time_ns(),) * 2)  # an explicit time, because the file system's own clock lags


@contextmanager
def in_use() -> Iterator[None]:
    """Hold a lease that protects every entry used from now until the block ends. Then trim the cache."""
    max_bytes, leases = limit("PIPELINE_CACHE_GB", 20), root() / "leases"
    leases.mkdir(parents=True, exist_ok=True)
    lease = FileLock(leases / f"{time.time_ns()}-{uuid4().hex}.lease", thread_local=False)
    with FileLock(leases / "all.lock"):  # or another process could delete the lease as dead before it is held
        lease.acquire()
    try:
        yield
    finally:
        lease.release()
        with suppress(OSError):  # the work is done, and the next run trims again
            _trim(max_bytes)


def may_be_in_use(entry: Path) -> bool:
    """Return whether the entry was used after the oldest running process took its lease."""
    return entry.exists() and entry.stat().st_mtime_ns >= _oldest_lease()


def report(*, clean: bool) -> CacheSize:
    """Return the cache's size. With `clean`, first remove the cached pixels and every entry that is not in use."""
    before = _total_bytes()
    if clean and (root() / "leases").is_dir():
        _trim(0)
        for path in _pixel_files():  # safe at any time: a run that misses one decodes the photo again
            path.unlink(missing_ok=True)
    size = _total_bytes() if clean else before
    return CacheSize(ok=True, path=root(), bytes=size, freed=max(0, before - size))


def _total_bytes() -> int:
    return sum(size for _, size, _ in _entries()) + sum(map(_size, _pixel_files()))


def _pixel_files() -> list[Path]:
    return [path for path in root().glob("pixels/*") if PIXEL_FILE.fullmatch(path.name)]


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):  # another process removed it
        return path.lstat().st_size
    return 0


def _entries() -> Iterator[tuple[int, int, Path]]:
    """Yield the time of last use in nanoseconds, the size and the path of each step's entry."""
    for entry in root().glob("steps/*/*"):
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(entry.name) and (entry / "files").is_dir():
                yield entry.stat().st_mtime_ns, sum(map(_size, entry.rglob("*"))), entry


def _trim(max_bytes: int) -> None:
    """Remove the least recently used entries until the rest fit in `max_bytes`. Entries in use are kept."""
    protected_from, entries = _oldest_lease(), sorted(_entries())
    excess = sum(size for _, size, _ in entries) - max_bytes
    for _, size, entry in entries:
        if excess <= 0:
            return
        with suppress(Timeout, FileNotFoundError), FileLock(entry.with_suffix(".lock"), blocking=False):
            if entry.stat().st_mtime_ns < protected_from:
                (entry / "record.json").unlink(missing_ok=True)  # first, so that a half-deleted entry is invalid
                shutil.rmtree(entry)
                excess -= size


def _oldest_lease() -> int:
    """Return when the oldest lease that is still held began, in nanoseconds, or the current time if none is.

    Leases that no process holds are deleted.
    """
    starts, leases = [time.time_ns()], root() / "leases"
    leases.mkdir(exist_ok=True)
    with FileLock(leases / "all.lock"):
        for lease in leases.glob("[0-9]*-*.lease"):
            try:
                with FileLock(lease, blocking=False):
                    pass
            except Timeout:
                # A file system that keeps only whole seconds can date an entry's use before the lease began.
                margin = 2 * 10**9 if leases.stat().st_mtime_ns % 10**9 == 0 else 0
                starts.append(int(lease.name.partition("-")[0]) - margin)
            else:
                lease.unlink(missing_ok=True)
    return min(starts)
