"""Reads one version of a model, in a repo or in a folder, as far as two versions are compared.

Anyone who can write to the repo can have put anything there, so whatever cannot be read counts as unknown.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, LABELS, MANIFEST
from pipeline.core.files import File
from pipeline.hub.destination import Head
from pipeline.models import config_names
from pipeline.release.schema import Manifest, listed_hashes
from pipeline.release.stored import Release

MAX_BYTES = 500_000_000  # of a file; ImageNet-val's predictions take 9 MB
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, InputError)


class Version:
    """A `Version` gives the small files of a release, and what they say."""

    def __init__(self, sizes: dict[str, int], read: Callable[[str], bytes]) -> None:
        self._sizes, self._read = sizes, read

    @classmethod
    def in_repo(cls, head: Head | None) -> Self | None:
        """Return the release that a repo holds, or None if hubship has published none there."""
        return cls(head.sizes, head.content) if head and listed_hashes(head.manifest) else None

    @classmethod
    def of(cls, release: Release) -> Self:
        """Return the release that is about to be pushed."""

        def read(name: str) -> bytes:
            return file.path.read_bytes() if isinstance(file := release.files[name], File) else file

        return cls({name: it.size if isinstance(it, File) else len(it) for name, it in release.files.items()}, read)

    def content(self, name: str) -> bytes:
        """Return a file's bytes. Raise `ValueError` if it is missing or too large."""
        if name not in self._sizes:
            raise ValueError("it is missing")
        if self._sizes[name] > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 10**6} MB")
        return self._read(name)

    def document(self, name: str) -> dict[str, Any] | None:
        """Return the mapping in a JSON file, or None if there is none."""
        with suppress(*_MALFORMED):
            return dict(json.loads(self.content(name)).items())
        return None

    @cached_property
    def manifest(self) -> Manifest | None:
        """Its `release.json`, or None if that does not fit the schema."""
        with suppress(*_MALFORMED):
            return Manifest.model_validate(self.document(MANIFEST))
        return None

    @cached_property
    def config(self) -> dict[str, Any] | None:
        """Its `config.json`, or None if it has none."""
        return self.document(CONFIG)

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The name of each output as consumers get it, which is empty if they get none, or None if that is unknown."""
        with suppress(*_MALFORMED):
            if self.manifest and self.manifest.format == "ncnn":
                return tuple(self.content(LABELS).decode().splitlines()) if LABELS in self._sizes else ()
            if self.config is not None:
                return tuple(config_names.in_config(self.config))
        return None
