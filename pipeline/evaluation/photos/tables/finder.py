"""Find the photo that a cell of a table names, however much of its path the cell gives."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from pipeline.core.text import composed
from pipeline.evaluation.photos import layout
from pipeline.evaluation.photos.trees import Tree

type Index = dict[str, list[str]]  # files by the `_key` of their names


class Finder:
    """This finds the photos of the table in the folder `home` of a tree."""

    def __init__(self, tree: Tree, home: str) -> None:
        self._tree, self._home = tree, home
        self._folders: dict[str, tuple[str, Index]] = {}

    @cached_property
    def _everywhere(self) -> Index:
        return _indexed(self._tree.names())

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
            self._folders[folder] = direct, _indexed(self._tree.folder(direct))
        direct, index = self._folders[folder]
        key = _key(name)
        if key in index and (found := _named(index[key], name)):
            return found
        found = _named(self._everywhere.get(key, []), name)
        if len(found) < 2 and not folder:
            return found
        if exactly := [path for path in found if path.rpartition("/")[0] == direct]:
            return exactly
        given = _folders(folder)
        overlaps = {path: _overlap(given, _folders(path.rpartition("/")[0])) for path in found}
        found = [path for path, overlap in overlaps.items() if overlap == max(0, *overlaps.values())]
        return [path for path in found if path.startswith(f"{self._home}/")] or found


def _indexed(paths: Iterable[str]) -> Index:
    index = defaultdict(list)
    for path in paths:
        if layout.is_photo(path) or layout.may_be_photo(path):
            index[_key(path.rpartition("/")[2])].append(path)
    return index


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else composed(name).casefold()


def _key(name: str) -> str:
    """Return a file's name without its case, its suffix and the leading zeros that a spreadsheet drops."""
    name = _folded(name)
    stem = name.rpartition(".")[0] if name.endswith(layout.PHOTOS) else name
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _named(paths: list[str], name: str) -> list[str]:
    """Return those files of one key that have this name, or lack only a suffix. The closest spelling wins."""
    if len(paths) == 1 and paths[0].rpartition("/")[2] == name:
        return paths
    names = {path: path.rpartition("/")[2] for path in paths}
    if not layout.is_photo(name):
        names = {path: found.rpartition(".")[0] if layout.is_photo(found) else found for path, found in names.items()}
    exact = [path for path, found in names.items() if found == name]
    similar = exact or [path for path, found in names.items() if _folded(found) == _folded(name)]
    return similar or (paths if name.isdecimal() else [])


def _folders(path: str) -> list[str]:
    """Return the folders of a path for comparison. A zip file counts as a folder without its suffix."""
    return [part.removesuffix(".zip") for part in _folded(path).split("/") if part not in ("", ".", "..")]


def _overlap(first: list[str], second: list[str]) -> int:
    """Return the length of the shorter path if the longer one ends with it, and otherwise -1."""
    length = min(len(first), len(second))
    return length if first[len(first) - length :] == second[len(second) - length :] else -1
