"""ONNX, with a free batch size, as ONNX Runtime runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.targets.base import ExportError, Forward, Target

FILE, INPUT = "onnx/model.onnx", "pixel_values"


class Onnx(Target):
    """One file, and for large weights a second one that ends in `.data`."""

    name = extra = "onnx"
    title = "ONNX Runtime"
    runtime = "onnxruntime"
    files = (FILE,)
    libraries = ("onnx", "onnxscript", "onnxruntime")

    def write(self, model: Any, pixels: Any, output_name: str, folder: Path) -> None:
        from pipeline.targets.shared import capture

        names = {"input_names": [INPUT], "output_names": [output_name]}
        capture.program(model, pixels, dynamic_shapes=({0: "batch"},), **names).save(folder / FILE)

    @contextmanager
    def opened(self, folder: Path) -> Iterator[Forward]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # It raises whatever it would log.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Others need the cores in between.
        try:
            session = onnxruntime.InferenceSession(folder / FILE, options, ["CPUExecutionProvider"])
            yield lambda pixels: session.run(None, {INPUT: pixels})[0]
        except Exception as error:
            if not type(error).__module__.startswith("onnxruntime"):  # Its errors share no base class.
                raise
            raise ExportError(f"ONNX Runtime says {error}") from error


TARGET = Onnx()
