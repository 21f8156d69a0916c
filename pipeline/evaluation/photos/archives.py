"""Read zip files in place. A file within one is named as if the archive were a folder: `test.zip/cat/1.jpg`."""

import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pipeline.core import limits
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import damage, layout
from pipeline.evaluation.photos.records import Dataset, Photo

_UTF8_FLAG = 0x800
# zipfile raises RuntimeError for an encrypted file, and its subclass NotImplementedError for an unknown method.
_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, KeyError, RuntimeError)


def names(where: str, file: str, path: Path) -> list[str]:
    """Return the names of the visible files in the archive `file`, which lies at `path`."""
    with _opened(where, file, path) as (_, members):
        return list(members)


def holding(name: str, archives: Sequence[str]) -> str | None:
    """Return the one of `archives` that holds the file `name`, or None."""
    return next((archive for archive in archives if name.startswith(f"{archive}/")), None)


@contextmanager
def member(where: str, file: str, path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open the file `name` in an archive."""
    with _opened(where, file, path) as (archive, members), archive.open(members[name]) as stream:
        yield stream


def read(dataset: Dataset, path: Path, photos: Sequence[Photo]) -> Iterator[bytes]:
    """Yield the encoded bytes of `photos`, which all lie in the archive at `path`."""
    with _opened(dataset.name, photos[0].file, path) as (archive, members):
        by_id = {printable_path(name): entry for name, entry in members.items()}
        for photo in photos:
            if by_id[photo.id].file_size > limits.MAX_PHOTO_BYTES:
                raise ValueError(f"{photo.id} is over 1 GB")
            yield archive.read(by_id[photo.id])


@contextmanager
def _opened(where: str, file: str, path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    """Open an archive, and yield it with its visible files by name."""
    with damage.reporting(file, where, *_ERRORS), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > limits.max_unpacked_bytes(path.stat().st_size):
            raise ValueError(limits.TOO_DENSE)
        named = ((_name(entry), entry) for entry in archive.infolist() if not entry.filename.endswith(("/", "\\")))
        yield archive, {f"{file}/{name}": entry for name, entry in named if not layout.is_hidden(name)}


def _name(entry: zipfile.ZipInfo) -> str:
    """Return the name that a file would have if the archive were unpacked here."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:  # macOS and Info-ZIP write UTF-8 without saying so
        name = name.encode("cp437").decode(errors="surrogateescape")
    return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/"))[1:]
