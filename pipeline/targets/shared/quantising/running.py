"""Runs a graph in ONNX Runtime, with one photo at a time on each core."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnxscript import ir

from pipeline.core import progress
from pipeline.evaluation.inference import machine, streams
from pipeline.models import onnx_sessions
from pipeline.targets.shared.quantising.layers import values_of


def session(file: Path, *, optimise: bool = True) -> Any:
    """Return a session on the CPU, for the threads of `streams.on_every_core` to share."""
    return onnx_sessions.start(file, machine.threads_of_a_shared_pool(streams.usable_cores()), optimise=optimise)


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
    return np.stack(list(streams.on_every_core(lambda photo: run(opened, photo)[0].ravel(), photos)))


def activations[S](
    model: Any,
    names: Iterable[str],
    photos: Iterable[np.ndarray],
    scratch: Path,
    summary: Callable[[dict[str, np.ndarray]], S],
) -> Iterator[S]:
    """Yield the `summary` of the graph's named values for each photo. It is called from several threads."""
    model, names = model.clone(), list(dict.fromkeys(names))
    values = values_of(model.graph)
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[name] for name in names)
    with saved(model, scratch) as file:
        opened = session(file)
        yield from streams.on_every_core(
            lambda photo: summary(dict(zip(names, run(opened, photo), strict=True))), photos
        )
