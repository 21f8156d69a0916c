"""Writing a file whole or not at all."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pipeline.core import stamps
from pipeline.core.records import Record


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, with the same suffix. It becomes `path` unless the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class File(Record):
    """A file, with its hash at the time when it was recorded."""

    path: Path
    sha256: str
    size: int
    stamp: str  # while this is the same, the file need not be read again

    @classmethod
    def at(cls, path: Path) -> Self:
        stamp = stamps.of([path])
        return cls(path=path, sha256=sha256_of(path), size=path.stat().st_size, stamp=stamp)

    def is_unchanged(self) -> bool:
        if not self.path.is_file() or self.path.stat().st_size != self.size:
            return False
        return stamps.of([self.path]) == self.stamp or sha256_of(self.path) == self.sha256
