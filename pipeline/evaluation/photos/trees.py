"""Give access to a dataset's files, whether they lie on this machine or on the Hub, loose or in zip files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from pipeline.evaluation.photos import archives, layout, local
from pipeline.hub import download


class Tree(ABC):
    """A tree holds files, which are known by their relative paths."""

    def __init__(self, where: str) -> None:
        self.where = where  # the dataset's name in errors
        self.archives: list[str] = []  # the zip files that have been entered
        self._members: list[str] = []

    @abstractmethod
    def path(self, name: str) -> Path:
        """Return the local path of a file outside the archives, and download it if need be."""

    @abstractmethod
    def loose_names(self) -> list[str]:
        """Return the names of all files outside the archives."""

    def folder(self, name: str) -> list[str]:
        """Return the files in one folder if they are known without listing all, and otherwise none."""
        return []

    def names(self) -> list[str]:
        """Return the names of all files, including those in the archives that have been entered."""
        return self.loose_names() + self._members

    def enter(self, files: Sequence[str]) -> list[str]:
        """Add the files within these zip files to the tree, and return their names."""
        members = [name for file in files for name in archives.names(self.where, file, self.path(file))]
        self.archives += files
        self._members += members
        return members

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Open a file for reading."""
        file = archives.holding(name, self.archives)
        with archives.member(self.where, file, self.path(file), name) if file else self.path(name).open("rb") as stream:
            yield stream


class LocalTree(Tree):
    """This is a folder on this machine. A name may also lead out of it, or be an absolute path."""

    def __init__(self, where: str, root: Path, *, searched: bool = True) -> None:
        """`searched` is False if the other files in `root` are none of the dataset's."""
        super().__init__(where)
        self._root, self._searched = root, searched

    @cached_property
    def _listed(self) -> list[str]:
        return list(local.walk(self._root, is_search=True)) if self._searched else []

    def path(self, name: str) -> Path:
        """Return the file's path."""
        return self._root / name

    def loose_names(self) -> list[str]:
        """Return the names of all files below the root, which are listed when they are first asked for."""
        return self._listed

    def folder(self, name: str) -> list[str]:
        """Return the files in a folder, or none if there is no such folder."""
        try:
            with os.scandir(self._root / name) as entries:
                prefix = f"{name.rstrip('/')}/" if name else ""
                return [prefix + entry.name for entry in entries if not entry.is_dir()]
        except OSError, ValueError:
            return []


class HubTree(Tree):
    """This is a dataset on the Hub at one commit. No name leads out of it."""

    def __init__(self, repo: str, commit: str) -> None:
        super().__init__(repo)
        self._commit = commit
        self._listed = [name for name in download.list_files(repo, commit, "dataset") if not layout.is_hidden(name)]

    def path(self, name: str) -> Path:
        """Download a file, and return its path."""
        return download.dataset_files(self.where, self._commit, [name])[name]

    def loose_names(self) -> list[str]:
        """Return the names of the repo's files."""
        return self._listed
