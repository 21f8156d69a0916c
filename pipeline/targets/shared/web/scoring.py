"""Runs the card's snippet on photos, with the real Transformers.js in a process of Node.js."""

import base64
import json
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.core import machine_failures
from pipeline.core.errors import MachineError
from pipeline.evaluation.pixels import decoding
from pipeline.targets.base import ExportError
from pipeline.targets.shared.web import installation
from pipeline.targets.shared.web.snippet import Snippet

SECONDS_TO_ANSWER = 600.0  # for loading the model, and then for each photo

_CHILD = Path(__file__).with_name("child.mjs")


class Scores(NamedTuple):
    """`Scores` are the snippet's answers for some photos, and how long they took."""

    vectors: NDArray[np.float32]  # for each photo, the probabilities in the order of the outputs, or the embedding
    latency_ms: float  # the median time of the network alone
    photo_ms: float  # the median time of the whole snippet, which also decodes and resizes
    converted: int  # the photos that the library cannot decode under Node.js, and got as PNG


class _SnippetError(ExportError):
    """The snippet threw an error, and the process still answers."""


def score(folder: Path, snippet: Snippet, photos: Iterable[tuple[str, bytes]]) -> Scores:
    """Run the snippet on the release in `folder`, for at least one photo. Each is its name and its encoded bytes.

    The folder needs `config.json`, the ONNX file of the snippet's `dtype`, and `preprocessor_config.json` if the
    release has one. Raise `ExportError` if the snippet does not work.
    """
    vectors, network_ms, photo_ms, converted = [], [], [], 0
    with _started(folder, snippet) as child:
        for name, encoded in photos:
            image = decoding.decode(name, encoded)  # This refuses what every other way to score a model refuses.
            try:
                answer = child.answer(encoded)
            except _SnippetError:
                # Browsers read BMP and gray with alpha, and the library's decoder for Node.js does not.
                converted += 1
                try:
                    answer = child.answer(_as_png(image))
                except _SnippetError as error:
                    raise ExportError(f"On the photo {name}, {error}") from error
            vectors.append(np.frombuffer(base64.b64decode(answer["vector"]), np.float32))
            if not np.isfinite(vectors[-1]).all():
                raise ExportError(f"Transformers.js gives values that are not finite for the photo {name}")
            network_ms.append(answer["network_ms"])
            photo_ms.append(answer["photo_ms"])
    return Scores(np.stack(vectors), statistics.median(network_ms), statistics.median(photo_ms), converted)


def as_module(snippet: Snippet, repo: str) -> str:
    """Return the snippet's code, followed by the exports that `vectors.mjs` reads."""
    network = "pipe.model" if snippet.uses_pipeline else "model"
    return f"{snippet.code(repo)}\nexport {{ predict }};\nexport const network = {network};\n"


def _as_png(image: Image.Image) -> bytes:
    """Return a PNG of the pixels alone, without a colour profile or an orientation."""
    stream = BytesIO()
    image.save(stream, "PNG", compress_level=1, icc_profile=None)
    return stream.getvalue()


class _Child:
    """This is the connection to one process of `child.mjs`, which works in the folder `scratch`."""

    def __init__(self, process: subprocess.Popen[bytes], scratch: Path, stderr: IO[bytes]) -> None:
        self._process, self._scratch, self._stderr = process, scratch, stderr

    def answer(self, encoded: bytes) -> dict[str, Any]:
        """Return the child's reply for one photo."""
        assert self._process.stdin
        (self._scratch / "photo").write_bytes(encoded)
        with suppress(BrokenPipeError):  # `reply` reports how it ended.
            self._process.stdin.write(b"photo\n")
            self._process.stdin.flush()
        return self.reply()

    def reply(self) -> dict[str, Any]:
        """Wait for the child's next reply. Raise if that is an error, or if the child ends or hangs."""
        assert self._process.stdout
        hung = threading.Event()

        def give_up() -> None:
            hung.set()
            self._process.kill()

        watchdog = threading.Timer(SECONDS_TO_ANSWER, give_up)
        watchdog.daemon = True
        try:
            watchdog.start()
            line = self._process.stdout.readline()
            if not line.endswith(b"\n"):
                self._process.wait()
        finally:
            watchdog.cancel()
        if hung.is_set():
            raise MachineError(
                f"Node.js gave no answer within {SECONDS_TO_ANSWER:g} seconds, and was stopped.",
                "Check that the machine has free memory, and run the command again.",
            )
        if not line.endswith(b"\n"):
            raise self._ending()
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            machine_failures.raise_if_machine_failure(RuntimeError(reply["error"]))
            raise _SnippetError(f"Transformers.js says {reply['error'].strip().partition('\n')[0][:300]}")
        return reply

    def _ending(self) -> ExportError:
        """Return the error for a child that has ended, or raise one if the machine is to blame."""
        status = self._process.returncode
        machine_failures.raise_if_killed("Node.js", status)
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").splitlines()
        for line in lines:
            machine_failures.raise_if_machine_failure(RuntimeError(line))
        how = f"crashed with signal {-status}" if status < 0 else f"ended with status {status}"
        reasons = [line.strip()[:300] for line in lines if "Error" in line]
        return ExportError(": ".join([f"Node.js {how}", *reasons[-1:]]))


@contextmanager
def _started(folder: Path, snippet: Snippet) -> Iterator[_Child]:
    """Yield a child that has loaded the snippet and run its example. It is killed when the block ends."""
    library = installation.installed()
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as stderr:
        scratch = Path(name)
        (scratch / "snippet.mjs").write_text(as_module(snippet, folder.resolve().as_posix()), encoding="utf-8")
        Image.radial_gradient("L").convert("RGB").save(scratch / "photo.jpg")
        process = subprocess.Popen(
            [library.node.program, _CHILD, library.folder, snippet.activation],
            cwd=scratch,
            env=installation.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,  # Ctrl-C then reaches only this process, and is not taken for the child's crash.
        )
        try:
            child = _Child(process, scratch, stderr)
            child.reply()
            yield child
        finally:
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()
