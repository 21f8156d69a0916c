"""Cache decoded pixels on disk, in one file per geometry and photo content, within a limit on their total size."""

import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from pipeline.core import housekeeping

DEFAULT_GB = 8  # enough for ImageNet-val at 224 pixels


class PixelCache(NamedTuple):
    """This stores the pixels of one geometry, by the hash of the encoded photo."""

    folder: Path
    key: str  # a hash of everything that decides the pixels, other than the photo itself

    def path(self, sha256: str) -> Path:
        """Return the file for the photo with this hash."""
        return self.folder / f"{self.key}-{sha256}"

    def read(self, sha256: str, size: int) -> bytes | None:
        """Return a photo's `size` bytes of pixels, or None if its file is missing or damaged."""
        path = self.path(sha256)
        try:
            stored = path.read_bytes()
            os.utime(path)  # marks it as recently used
        except OSError:
            return None
        pixels = stored[:size]
        return pixels if stored[size:] == _checksum(pixels) else None

    def write(self, sha256: str, pixels: bytes) -> bool:
        """Store a photo's pixels with a checksum, and return whether that worked."""
        partial = self.path(f"{sha256}.{uuid4().hex}")
        try:
            partial.write_bytes(pixels + _checksum(pixels))
            partial.replace(self.path(sha256))
        except OSError:  # a full disk only slows the next run, and need not stop this one
            partial.unlink(missing_ok=True)
            return False
        return True


def _checksum(pixels: bytes) -> bytes:
    return zlib.crc32(pixels).to_bytes(4)


class Budget:
    """A budget makes room for a run's new files by removing the least recently used files of earlier runs.

    A run never evicts a file that it has used. Otherwise a dataset larger than the cache would evict itself, and the
    next run would find none of it.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the photos may be private
        self._older: list[tuple[int, int, Path]] = []  # (last use, size, path), the least recently used last
        with os.scandir(folder) as entries:
            for entry in (entry for entry in entries if housekeeping.PIXEL_FILE.fullmatch(entry.name)):
                with suppress(FileNotFoundError):  # another run evicted it
                    self._older.append((entry.stat().st_mtime_ns, entry.stat().st_size, Path(entry)))
        self._older.sort(reverse=True)
        self._used = sum(size for _, size, _ in self._older)
        configured = housekeeping.limit("PIPELINE_PIXEL_CACHE_GB", DEFAULT_GB)
        self._limit = min(configured, (shutil.disk_usage(folder).free + self._used) / 4)
        self.is_full = not self._make_room(1)

    def admit(self, path: Path, pixels: int) -> None:
        """Count a file just written with `pixels` bytes of pixels, or remove it if there is no room."""
        size = pixels + len(_checksum(b""))
        if self._make_room(size):
            self._used += size
        else:
            self.is_full = True
            path.unlink(missing_ok=True)

    def _make_room(self, size: int) -> bool:
        """Evict older files until `size` more bytes fit, and return whether they do."""
        while self._used + size > self._limit and self._older:
            used_at, freed, path = self._older.pop()
            with suppress(FileNotFoundError):
                if path.stat().st_mtime_ns != used_at:  # it has been used since this run began
                    continue
                path.unlink()
            self._used -= freed
        return self._used + size <= self._limit
