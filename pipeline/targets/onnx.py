"""ONNX, with a free batch size."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pipeline.targets.base import Exporter, ExportError, Forward, Plain
from pipeline.targets.shared import capture

FILE, INPUT = "model.onnx", "pixel_values"


def write(model: Plain, pixels: torch.Tensor, output: str, folder: Path) -> None:
    """Write one file, or for large weights also a second one that ends in `.data`."""
    program = capture.program(model, pixels, input_names=[INPUT], output_names=[output], dynamic_shapes=({0: "batch"},))
    program.save(folder / FILE)


@contextmanager
def opened(folder: Path) -> Iterator[Forward]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it raises what it would log
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # PyTorch needs the cores next
    try:
        session = onnxruntime.InferenceSession(folder / FILE, options, ["CPUExecutionProvider"])
        yield lambda pixels: torch.from_numpy(session.run(None, {INPUT: pixels.numpy()})[0])
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # its errors share no base class
            raise
        raise ExportError(f"ONNX Runtime says {error}") from error


EXPORTER = Exporter("onnxruntime", write, opened)
