"""Writes files atomically, and records their hashes so that a later change is noticed."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pipeline.core import stamps
from pipeline.core.records import Record

_CHUNK = 4 << 20  # bytes


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def copy_and_hash(source: Path, target: Path) -> str:
    """Copy a file, and return the SHA-256 of what was written. Each part is hashed while it is being written."""
    digest = hashlib.sha256()
    with source.open("rb") as reader, target.open("wb") as writer, ThreadPoolExecutor(1) as hasher:
        chunk = reader.read(_CHUNK)
        while chunk:
            hashing = hasher.submit(digest.update, chunk)
            writer.write(chunk)
            chunk = reader.read(_CHUNK)
            hashing.result()
    return digest.hexdigest()


class File(Record):
    """A `File` is a path together with the hash and size that the file had when it was recorded."""

    path: Path
    sha256: str
    size: int
    stamp: str  # from `stamps.of`; while it stays the same, the file need not be hashed again

    @classmethod
    def at(cls, path: Path) -> Self:
        """Hash the file at `path` and return its record."""
        stamp = stamps.of([path])
        return cls(path=path, sha256=sha256_of(path), size=path.stat().st_size, stamp=stamp)

    def is_unchanged(self) -> bool:
        """Return whether the file still has the recorded content. It is hashed only if its stamp has changed."""
        if not self.path.is_file() or self.path.stat().st_size != self.size:
            return False
        return stamps.of([self.path]) == self.stamp or sha256_of(self.path) == self.sha256
