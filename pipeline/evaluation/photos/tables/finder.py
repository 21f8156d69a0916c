"""Find the photo that a cell of a table names, however much of its path the cell gives."""

import posixpath
from collections import defaultdict
from functools import cached_property

from pipeline.core.text import composed
from pipeline.evaluation.photos import layout
from pipeline.evaluation.photos.trees import Tree


class _Index:
    """This finds files by their names alone. The looser spellings are worked out only if a name needs them."""

    def __init__(self, paths: list[str]) -> None:
        self._exact: dict[str, list[str]] = {}
        for path in paths:
            self._exact.setdefault(path.rpartition("/")[2], []).append(path)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._exact:
            if layout.is_photo(name) or layout.may_be_photo(name):
                names[_key(name)].append(name)
        return names

    def find(self, name: str) -> list[str]:
        """Return the files that have this name, or lack only a suffix. The closest spelling wins."""
        if name in self._exact or not self._exact:
            return self._exact.get(name, [])
        if not (names := self._by_key.get(_key(name))):
            return []
        written = {found: found if layout.is_photo(name) else _stem(found) for found in names}
        closest = (
            [found for found in names if written[found] == name]
            or [found for found in names if _folded(written[found]) == _folded(name)]
            or (names if name.isdecimal() else [])
        )
        return [path for found in closest for path in self._exact[found]]


class Finder:
    """This finds the photos of the table in the folder `home` of a tree."""

    def __init__(self, tree: Tree, home: str) -> None:
        self._tree, self._home = tree, home
        self._folders: dict[str, tuple[str, _Index]] = {}

    @cached_property
    def _everywhere(self) -> _Index:
        return _Index(self._tree.names())

    def find(self, cell: str) -> list[str]:
        """Return the files that a cell can mean.

        A path is taken from the table's folder first. Failing that, it may be the end of a photo's path, as a bare
        name is, or end with one, as a path from another machine does.
        """
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        folder = folder or slash
        if folder not in self._folders:
            direct = posixpath.normpath(posixpath.join(self._home, folder))
            direct = "" if direct == "." else direct
            self._folders[folder] = direct, _Index(self._tree.folder(direct))
        direct, index = self._folders[folder]
        if found := index.find(name):
            return found
        found = self._everywhere.find(name)
        if len(found) < 2 and not folder:
            return found
        if exactly := [path for path in found if path.rpartition("/")[0] == direct]:
            return exactly
        given = _folders(folder)
        overlaps = {path: _overlap(given, _folders(path.rpartition("/")[0])) for path in found}
        found = [path for path, overlap in overlaps.items() if overlap == max(0, *overlaps.values())]
        return [path for path in found if path.startswith(f"{self._home}/")] or found


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else composed(name).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if layout.is_photo(name) else name


def _key(name: str) -> str:
    """Return a file's name without its case, its suffix and the leading zeros that a spreadsheet drops."""
    stem = _folded(_stem(name))
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _folders(path: str) -> list[str]:
    """Return the folders of a path for comparison. A zip file counts as a folder without its suffix."""
    return [part.removesuffix(".zip") for part in _folded(path).split("/") if part not in ("", ".", "..")]


def _overlap(first: list[str], second: list[str]) -> int:
    """Return the length of the shorter path if the longer one ends with it, and otherwise -1."""
    length = min(len(first), len(second))
    return length if first[len(first) - length :] == second[len(second) - length :] else -1
