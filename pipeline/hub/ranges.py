"""Reads parts of a dataset's file on the Hub, so that a shard's labels can be read without its photos."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from huggingface_hub import try_to_load_from_cache

from pipeline.hub import client, download


def opener(repo: str, commit: str, name: str) -> Callable[[], io.RawIOBase] | None:
    """Return a function that opens the remote file for random access, without downloading it.

    Return None if the file is already downloaded, or if the server sends only whole files.
    """
    if isinstance(try_to_load_from_cache(repo, name, revision=commit, repo_type="dataset"), str):
        return None
    content_range = _get(repo, commit, name, 0, 1, lambda response: response.headers.get("Content-Range", ""))
    size = content_range.rpartition("/")[2]
    return partial(_RemoteFile, repo, commit, name, int(size)) if size.isdecimal() else None


def _get(repo: str, commit: str, name: str, start: int, end: int, extract: Callable[[Any], Any]) -> Any:
    """Request the bytes from `start` up to but not including `end`, and return `extract(response)`."""

    def request() -> Any:
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        with download.stream(client.reader(), repo, commit, name, "dataset", headers) as response:
            return extract(response)

    return client.call(f"read {name} from {repo}", request)


class _RemoteFile(io.RawIOBase):
    """This read-only file fetches each read from the Hub with a range request."""

    def __init__(self, repo: str, commit: str, name: str, size: int) -> None:
        self._repo, self._commit, self._name, self._size = repo, commit, name, size
        self._position = 0

    def readable(self) -> bool:
        """Return True, since the file is open for reading."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to a position and return it. This makes no request."""
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes from the current position, or all the rest if `size` is negative."""
        start, end = self._position, self._size if size < 0 else min(self._size, self._position + size)
        if start >= end:
            return b""
        self._position = end
        return bytes(_get(self._repo, self._commit, self._name, start, end, lambda response: response.read()))
