"""Call the ncnn runtime, which runs in a child process because bad input can crash it."""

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
    """The runtime failed or crashed, and takes no further calls. The message is what it printed, or how it ended."""


class Runtime:
    """A runtime is the connection to one child process, which holds one network.

    Its half-precision options are off, so that every processor computes the same result.
    """

    def __init__(self, process: subprocess.Popen[bytes], stderr: IO[bytes]) -> None:
        self._process, self._stderr = process, stderr

    def open(self, text: str, weights: Path | None = None) -> None:
        """Load the `.param` in `text` in place of any earlier network, and the `.bin` at `weights` if that is given."""
        self.call("open", text)
        if weights:
            self.call("load", str(weights))

    def arrays(self, max_values: int) -> list[list[tuple[int, bool]]]:
        """Return the arrays that each layer reads, each as its length and whether it has a tag.

        The list ends early after an array that is empty or that takes the total past `max_values`. The layers are left
        with dummy weights, so call `open` again before a run.
        """
        return list(self.call("arrays", max_values))

    def feed(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Start a run on these inputs, which have no batch axis."""
        self.call("feed", {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()})

    def shape(self, blob: str) -> tuple[int, ...]:
        """Compute one blob and return its shape."""
        return self.shapes([blob])[blob]

    def shapes(self, blobs: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """Compute blobs and return their shapes. Ask in the layers' order, since a blob is freed once it is used."""
        return dict(self.call("extract", list(blobs), False))

    def values(self, blobs: Iterable[str]) -> dict[str, Array]:
        """Compute these blobs and return their values by name."""
        return dict(self.call("extract", list(blobs), True))

    def call(self, name: str, *arguments: object) -> Any:
        """Call a method of the child's session and return its result, or raise `RefusedError` if the child ends."""
        assert self._process.stdin and self._process.stdout  # noqa: PT018
        try:
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            status = self._process.wait()
            machine_failures.raise_if_killed("ncnn", status)
            self._stderr.seek(0)
            lines = self._stderr.read(20_000).decode(errors="replace").splitlines() or [f"status {status}"]
            reason = lines[-1] if lines[0].startswith("Traceback") else lines[0]
            raise RefusedError(f"it crashed with signal {-status}" if status < 0 else reason[:300]) from None


@contextmanager
def started(text: str, weights: Path | None = None) -> Iterator[Runtime]:
    """Yield a runtime that has loaded the `.param` in `text`, and the `.bin` at `weights` if that is given.

    The child process is killed when the block ends.
    """
    extras.require("An ncnn model", "ncnn", extra="ncnn")
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py"))]
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        try:
            runtime = Runtime(process, stderr)
            runtime.open(text, weights)
            yield runtime
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()
