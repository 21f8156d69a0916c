"""Blend two ncnn models, without importing torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.filenames import LABELS
from pipeline.formats import suffixes
from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.model import Model, read
from pipeline.sources.blending import mixing

_SHAPE_HINTS = 30  # the id of a layer parameter that changes no result


def blend(a: Path, b: Path, alpha: float, out: Path) -> list[str]:
    """Write the blend of two `.param` files and their `.bin` files to `out`, and return notes for the user."""
    label_files = list(filter(None, (suffixes.file_in_release(param, LABELS) for param in (a, b))))
    if len(label_files) == 2:
        in_a, in_b = (dict(enumerate(path.read_text("utf-8").splitlines())) for path in label_files)
        mixing.require_equal(in_a, in_b, "the class {}")
    _blended(read(a), read(b), alpha).write(out)
    return [f"A .param names no classes. To release it, give --labels {label_files[0]}."] if label_files else []


def _blended(a: Model, b: Model, alpha: float) -> Model:
    """Return the heavier parent with its weights replaced in place, which saves a copy of the model."""
    for name, model in (("A", a), ("B", b)):
        for layer in model.layers:
            if layer.params.get("int8_scale_term") or any(blob.storage == "int8" for blob in layer.weights.values()):
                mixing.refuse(f"{layer.name} of {name} is in int8, with scales that hold for its own weights only")
    for number, (layer, in_a, in_b) in enumerate(zip(a.layers, _graph(a), _graph(b), strict=False), 1):
        mixing.require_equal(in_a, in_b, f"the {{}} of layer {number}, {layer.name},")
    if len(a.layers) != len(b.layers):
        mixing.refuse(f"A has {len(a.layers)} layers, and B {len(b.layers)}")

    result = mixing.heavier(a, b, alpha)
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        mixed = pool.map(partial(_mix_blobs, alpha=alpha), a.blobs(), b.blobs())
        for layer in result.layers:
            layer.weights = {name: next(mixed) for name in layer.weights}
    return result


def _graph(model: Model) -> list[dict[str, Any]]:
    """Describe each layer by its type, inputs and parameters. Names are left out, since they vary between exports."""
    producers: dict[str, str] = {}
    layers = []
    for number, layer in enumerate(model.layers, 1):
        layers.append({"type": layer.type, "input": [producers[name] for name in layer.inputs]} | _parameters(layer))
        producers |= {name: f"output {index} of layer {number}" for index, name in enumerate(layer.outputs, 1)}
    return layers


def _parameters(layer: Layer) -> dict[str, Any]:
    """Return the layer's parameters that affect its result."""
    stated = {} if layer.type == "Input" else layer.params  # an input's size is only a hint
    return {f"parameter {key}": value for key, value in stated.items() if key != _SHAPE_HINTS}


def _mix_blobs(a: Blob, b: Blob, alpha: float) -> Blob:
    """Return the blend of two blobs, in the storage that they share or else in fp32. A lookup table becomes fp32."""
    if a.storage == b.storage and (alpha in (0, 1) or bytes(a.data) == bytes(b.data)):
        return mixing.heavier(a, b, alpha)
    storage = a.storage if a.storage == b.storage != "table" else "fp32"
    return Blob.of(mixing.mix(a.array, b.array, alpha), storage)
