"""Calls into the ncnn runtime, which lives in a child process because bad input can crash it."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.core import extras, machine_failures

type Array = NDArray[np.float32]


class RefusedError(Exception):
    """What the runtime said as it gave up. That runtime takes no further call."""


class Runtime:
    """The half-precision options are off, so that every processor computes the same."""

    def __init__(self, process: subprocess.Popen[bytes], said: IO[bytes]) -> None:
        self._process, self._said = process, said

    def arrays(self, most: int) -> list[list[tuple[int, bool]]]:
        return list(self.call("arrays", most))

    def feed(self, inputs: Mapping[str, ArrayLike]) -> None:
        self.call("feed", {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()})

    def shape(self, blob: str) -> tuple[int, ...]:
        """Ask in the layers' order, since a blob is freed once it is used."""
        return tuple(self.call("extract", blob, False))

    def values(self, blobs: Iterable[str]) -> dict[str, Array]:
        return {blob: self.call("extract", blob, True) for blob in blobs}

    def call(self, name: str, *arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        try:
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            status = self._process.wait()
            machine_failures.raise_if_killed("ncnn", status)
            self._said.seek(0)
            lines = self._said.read(20_000).decode(errors="replace").splitlines() or [f"status {status}"]
            said = lines[-1] if lines[0].startswith("Traceback") else lines[0]
            raise RefusedError(f"it crashed with signal {-status}" if status < 0 else said[:300]) from None


@contextmanager
def started(text: str, weights: Path | None = None) -> Iterator[Runtime]:
    """With the `.param` in `text`, and with the `.bin` at `weights`."""
    extras.require("An ncnn model", "ncnn", extra="ncnn")
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=said)
        try:
            runtime = Runtime(process, said)
            runtime.call("open", text)
            if weights:
                runtime.call("load", str(weights))
            yield runtime
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()
