"""Runs a graph in ONNX Runtime, one photo at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
from onnxscript import ir

from pipeline.core import progress
from pipeline.targets.shared.quantising.layers import values_of


def session(file: Path, *, optimise: bool = True) -> Any:
    """Return a session on the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It raises whatever it would log.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # numpy needs the cores in between.
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


@contextmanager
def saved(model: Any, scratch: Path) -> Iterator[Path]:
    """Yield a temporary file of the model, which may have any size."""
    with TemporaryDirectory(dir=scratch) as folder:
        ir.save(model, Path(folder, "model.onnx"), external_data="weights")
        yield Path(folder, "model.onnx")


def run(opened: Any, photo: np.ndarray, others: dict[str, np.ndarray] | None = None) -> list[np.ndarray]:
    """Return the session's outputs for one photo, and for any other inputs."""
    progress.stop_if_interrupted()
    outputs: list[np.ndarray] = opened.run(None, {opened.get_inputs()[0].name: photo[None], **(others or {})})
    return outputs


def outputs(file: Path, photos: Iterable[np.ndarray]) -> np.ndarray:
    """Return the file's first output, with a row for each photo."""
    opened = session(file)
    return np.stack([run(opened, photo)[0].ravel() for photo in photos])


def activations(
    model: Any, names: Iterable[str], photos: Iterable[np.ndarray], scratch: Path
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the named values of the graph for each photo."""
    model, names = model.clone(), list(dict.fromkeys(names))
    values = values_of(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[name] for name in names)
    with saved(model, scratch) as file:
        opened = session(file)
        for photo in photos:
            yield dict(zip(names, run(opened, photo), strict=True))
