"""List photos on this machine: those in a dataset's folder, or the samples in the foolbox wheel."""

import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from pipeline.core import extras, stamps
from pipeline.core.errors import InputError
from pipeline.evaluation.photos import layout


def names(root: Path, split: str | None) -> list[str]:
    """Return the relative paths of the files below `root`.

    If the split has a folder of its own, only that one and the tables are listed, since another may hold millions of
    files.
    """
    entries = _visible(root)
    folders = [entry.name for entry in entries if entry.is_dir()]
    chosen = layout.find_split(folders, split)
    if chosen and any(
        entry.is_dir() or (split and not layout.is_photo(entry.name)) for entry in _visible(root / chosen)
    ):
        beside = [entry.name for entry in entries]
        beside += [
            name for top in filter(layout.ANNOTATIONS.fullmatch, folders) for name in walk(root / top, f"{top}/")
        ]
        return [*walk(root / chosen, f"{chosen}/"), *filter(layout.is_table, beside)]
    return list(walk(root))


def _visible(path: Path | str) -> list[os.DirEntry[str]]:
    """Return a folder's entries that are not hidden."""
    with os.scandir(path) as entries:
        return [entry for entry in entries if not layout.is_hidden(entry.name)]


def walk(path: Path | str, prefix: str = "", *, is_search: bool = False) -> Iterator[str]:
    """Yield the relative path of every visible file below `path`, with `prefix` in front.

    A search passes over the folders that may not be read.
    """
    for entry in _visible(path):
        if not entry.is_dir():
            yield prefix + entry.name
        elif entry.is_symlink() and Path(path).resolve().is_relative_to(Path(entry).resolve()):
            continue  # a link to a folder above it
        elif not is_search or os.access(entry, os.R_OK | os.X_OK):
            yield from walk(entry.path, f"{prefix}{entry.name}/", is_search=is_search)


def samples_path() -> Path:
    """Return the folder of the sample photos, and raise if they are not installed."""
    spec = find_spec("foolbox")  # finds the package without importing it
    if not spec or not spec.origin:
        raise InputError("The sample photos are not installed.", f"To get them, run {extras.command('samples')}.")
    return Path(spec.origin).parent / "data"


def stamp(root: Path, names: Iterable[str]) -> str:
    """Return a string that changes when one of these files is rewritten, without reading any of them."""
    return stamps.of(f"{root}/{name}" for name in names)  # a Path per photo would cost more than its stat
