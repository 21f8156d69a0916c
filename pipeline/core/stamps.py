"""Shows that files have not changed, without reading them. A new stamp only means that they must be read again."""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

_SECOND = 10**9
_CLOCK_TICK = _SECOND // 100  # the coarsest resolution of a kernel's clock for file times


def of(paths: Iterable[Path | str]) -> str:
    """Return a text that changes whenever one of the files is written or replaced. Call it before reading them.

    It relies on ctime, the time of a file's last status change. No program can set that back, as `cp -p` does with the
    modification time.
    """
    if os.name == "nt":  # on Windows ctime is the time of creation, so no stamp may ever match
        return uuid4().hex
    digest, latest = hashlib.sha256(), 0
    for stat in map(os.stat, paths):
        digest.update(b"%d %d %d %d\n" % (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        latest = max(latest, stat.st_ctime_ns)
    # A second write within one tick of the file system's clock would get the same times, so that tick must pass.
    tick = _CLOCK_TICK if latest % _SECOND else _SECOND
    time.sleep(min(tick, max(0, latest + tick - time.time_ns())) / _SECOND)
    return digest.hexdigest()
