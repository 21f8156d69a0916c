"""ONNX, with a free batch size, as ONNX Runtime runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.models import onnx_sessions
from pipeline.targets.base import ExportError, Forward, Target

FILE, INPUT, HIDDEN = "onnx/model.onnx", "pixel_values", "last_hidden_state"
_OUTPUTS = ("logits", "image_embeds", "pooler_output")  # Somebody else's file may have others too.


@contextmanager
def runtime_errors() -> Iterator[None]:
    """Raise ONNX Runtime's errors, which share no base class, as `ExportError`."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise ExportError(f"ONNX Runtime says {error}") from error


class Onnx(Target):
    """One file, and for large weights a second one whose name starts with that of the first."""

    name = extra = "onnx"
    title = "ONNX Runtime"
    runtime = "onnxruntime"
    files: tuple[str, ...] = (FILE,)
    libraries = ("onnx", "onnxscript", "onnxruntime")
    place = 0
    is_first_pass = True
    one_photo_at_a_time = False  # whether a photo's output could depend on the others in its batch

    def write(self, model: Any, pixels: Any, output_name: str, folder: Path) -> None:
        from pipeline.targets.shared import capture

        # Transformers.js's feature extraction reads a backbone's last hidden state unless it is told to pool.
        with_hidden = capture.WithHiddenState.of(model, pixels) if output_name == "pooler_output" else None
        names = {"input_names": [INPUT], "output_names": [output_name, HIDDEN] if with_hidden else [output_name]}
        capture.program(with_hidden or model, pixels, dynamic_shapes=({0: "batch"},), **names).save(folder / FILE)
        if with_hidden:
            with self._session(folder) as session:
                with_hidden.require_same(pixels, session.run([HIDDEN], {INPUT: pixels.numpy()})[0])

    @contextmanager
    def opened(self, folder: Path, threads: int = 0) -> Iterator[Forward]:
        import numpy as np

        def forward(pixels: np.ndarray) -> np.ndarray:
            pixels = pixels.astype(np.float16) if given.type == "tensor(float16)" else pixels
            batches = np.split(pixels, len(pixels)) if self.one_photo_at_a_time else [pixels]
            outputs = np.concatenate([session.run([wanted], {given.name: batch})[0] for batch in batches])
            if np.count_nonzero(np.array(outputs.shape[1:]) > 1) > 1:
                raise ExportError(f"its output {wanted} has the shape {outputs.shape}, and not one vector per photo")
            return outputs.reshape(len(pixels), -1).astype(np.float32, copy=False)

        with self._session(folder, threads) as session:
            (given, *others), names = session.get_inputs(), [output.name for output in session.get_outputs()]
            if others:
                raise ExportError(f"it takes {others[0].name} beside {given.name}, and hubship has only the pixels")
            wanted = next((name for name in _OUTPUTS if name in names), names[0])
            yield forward

    @contextmanager
    def opened_for_streams(self, folder: Path) -> Iterator[Forward]:
        from pipeline.evaluation.inference import machine, streams

        with self.opened(folder, machine.threads_of_a_shared_pool(streams.usable_cores())) as forward:
            yield forward

    @contextmanager
    def _session(self, folder: Path, threads: int = 0) -> Iterator[Any]:
        with runtime_errors():
            yield onnx_sessions.start(folder / self.main_file, threads)


class AnyOnnxFile(Onnx):
    """An ONNX file from anywhere, which can be scored but not written. Its batch size may be fixed at 1."""

    precision = "as stored"
    one_photo_at_a_time = True

    def __init__(self, file: str) -> None:
        self.files = (file,)


TARGET = Onnx()
