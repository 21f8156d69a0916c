"""Keeps the cache within its limit, and never removes what a running process may use."""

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
    ok: bool
    path: Path
    bytes: int
    freed: int


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hubship"
    return Path(os.environ.get("PIPELINE_CACHE") or default).expanduser().resolve()


def limit(variable: str, default_gb: float) -> int:
    setting = os.environ.get(variable) or default_gb
    with suppress(ValueError):
        if 0 <= float(setting) * 1e9 < math.inf:
            return int(float(setting) * 1e9)
    raise InputError(f"{variable} cannot be {setting!r}.", "Set it to a number of gigabytes; 0 keeps nothing.")


def _steps_limit() -> int:
    return limit("PIPELINE_CACHE_GB", 20)


def touch(entry: Path) -> None:
    """Marks an entry as used now. The caller holds its lock."""
    os.utime(entry, ns=(time.time_ns(),) * 2)  # the file system's own clock lags


@contextmanager
def in_use() -> Iterator[None]:
    """Whatever is used from now on stays until this ends. Then the cache is trimmed."""
    allowed, leases = _steps_limit(), root() / "leases"
    leases.mkdir(parents=True, exist_ok=True)
    lease = FileLock(leases / f"{time.time_ns()}-{uuid4().hex}.lease", thread_local=False)
    with FileLock(leases / "all.lock"):  # or a lease could be taken for a dead one before it is held
        lease.acquire()
    try:
        yield
    finally:
        lease.release()
        with suppress(OSError):  # the work is done, and the next run trims again
            _trim(allowed)


def may_be_in_use(entry: Path) -> bool:
    return entry.exists() and entry.stat().st_mtime_ns >= _oldest_lease()


def report(*, clean: bool) -> CacheSize:
    before = _total()
    if clean and (root() / "leases").is_dir():
        _trim(0)
        for path in _pixel_files():  # a run that misses one decodes it again
            path.unlink(missing_ok=True)
    size = _total() if clean else before
    return CacheSize(ok=True, path=root(), bytes=size, freed=max(0, before - size))


def _total() -> int:
    return sum(size for _, size, _ in _entries()) + sum(map(_size, _pixel_files()))


def _pixel_files() -> list[Path]:
    return [path for path in root().glob("pixels/*") if PIXEL_FILE.fullmatch(path.name)]


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):  # another process removed it
        return path.lstat().st_size
    return 0


def _entries() -> Iterator[tuple[int, int, Path]]:
    """Each one's last use, size and path."""
    for entry in root().glob("steps/*/*"):
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(entry.name) and (entry / "files").is_dir():
                yield entry.stat().st_mtime_ns, sum(map(_size, entry.rglob("*"))), entry


def _trim(allowed: int) -> None:
    protected_from, entries = _oldest_lease(), sorted(_entries())
    excess = sum(size for _, size, _ in entries) - allowed
    for _, size, entry in entries:
        if excess <= 0:
            return
        with suppress(Timeout, FileNotFoundError), FileLock(entry.with_suffix(".lock"), blocking=False):
            if entry.stat().st_mtime_ns < protected_from:
                (entry / "record.json").unlink(missing_ok=True)  # first, so that a kill leaves no valid half
                shutil.rmtree(entry)
                excess -= size


def _oldest_lease() -> int:
    starts = [time.time_ns()]
    (root() / "leases").mkdir(exist_ok=True)
    with FileLock(root() / "leases" / "all.lock"):
        for lease in root().glob("leases/[0-9]*-*.lease"):
            try:
                with FileLock(lease, blocking=False):
                    pass
            except Timeout:
                starts.append(int(lease.name.partition("-")[0]) - 2 * 10**9 * _is_coarse(lease.parent))
            else:
                lease.unlink(missing_ok=True)
    return min(starts)


def _is_coarse(path: Path) -> bool:
    """Whether the file system keeps whole seconds only."""
    return path.stat().st_mtime_ns % 10**9 == 0
