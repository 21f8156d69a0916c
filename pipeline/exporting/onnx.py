"""ONNX, with a free batch size."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

from pipeline.exporting.exporter import Exporter, ExportError, Forward, Plain

FILE, INPUT = "model.onnx", "pixel_values"


def write(model: Plain, pixels: torch.Tensor, output: str, folder: Path) -> None:
    # The tracing exporter takes half the time of torch.export's. On a failure it would print its graph on stdout.
    with tempfile.TemporaryDirectory(dir=folder) as scratch, mock.patch("torch._C._jit_onnx_log"):
        written = Path(scratch, FILE)
        try:
            axes = {name: {0: "batch"} for name in (INPUT, output)}
            torch.onnx.export(
                model,
                (pixels,),
                str(written),
                input_names=[INPUT],
                output_names=[output],
                dynamic_axes=axes,
                dynamo=False,
            )
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ExportError(str(error).partition("\n")[0]) from error
        if list(written.parent.iterdir()) == [written]:
            written.rename(folder / FILE)
        else:  # past 2 GB, each tensor got a file of its own
            import onnx

            onnx.save(onnx.load(written), folder / FILE, save_as_external_data=True, location=f"{FILE}.data")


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
