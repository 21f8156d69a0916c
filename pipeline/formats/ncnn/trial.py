"""Runs a model whose files need not say what its inputs are."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from pipeline.core import limits
from pipeline.formats.ncnn import shapes
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.model import Model
from pipeline.formats.ncnn.runtime import Array, RefusedError, Runtime
from pipeline.formats.records import Shape

MAX_VALUES = 4 * limits.MAX_SIDE**2  # of one input

type Size = int | tuple[int, int]

_USUAL: list[Size] = [224, 256, 320, (240, 320), 352, 384, 416, 512, (480, 640), 640]
_USUAL += [227, 299, 192, 160, 128, 112, 96, 80, 64, 48, 32, 28]
_SMALL = (32, 48, 64, 96, 128)
_FIXING_THE_SIZE = {"InnerProduct", "Reshape", "Flatten", "Pooling", "Gemm", "MemoryData"}
_KEEPING_CHANNELS = {
    "BatchNorm", "Bias", "BinaryOp", "Clip", "Crop", "Dropout", "Eltwise", "InstanceNorm", "Interp", "Noop", "Padding",
    "Pooling", "Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Split", "UnaryOp",
}  # fmt: skip


class Trial(NamedTuple):
    inputs: dict[str, Shape]
    outputs: dict[str, Array]


class Reader(NamedTuple):
    """The first layer whose weights fix an input's width."""

    layer: Layer
    place: int  # among its inputs
    width: int  # as the model's input must have it


def readers(model: Model) -> dict[str, Reader]:
    users = defaultdict(list)
    for layer in model.layers:
        for place, name in enumerate(layer.inputs):
            users[name].append((layer, place))
    found = {}
    for start in model.inputs:
        factors, queue = {start: 1}, [start]  # by how much the channels have grown on the way to each blob
        for name in queue:
            for layer, place in users[name]:
                factor = factors[name]
                if (width := shapes.width(layer)) and start not in found and not width % factor:
                    found[start] = Reader(layer, place, width // factor)
                elif layer.type == "Reorg":
                    factor *= max(1, layer["stride"]) ** 2
                elif layer.type == "Concat" and layer["axis"] == 0 and factors.keys() >= set(layer.inputs):
                    factor = sum(factors[other] for other in layer.inputs)
                elif layer.type not in _KEEPING_CHANNELS:
                    continue
                queue += [output for output in layer.outputs if output not in factors]
                factors |= dict.fromkeys(layer.outputs, factor)
            if start in found:
                break
    return found


def declared(layer: Layer) -> Shape:
    """What an `Input` states, which real files often get wrong."""
    return tuple(side for side in (layer["c"], layer["d"], layer["h"], layer["w"]) if side > 0)


def may_upscale(model: Model) -> bool:
    return _FIXING_THE_SIZE.isdisjoint(layer.type for layer in model.layers)


def guesses(model: Model, *, small: bool = False) -> list[dict[str, Shape]]:
    """What the file states, and then the usual sizes, those nearest to it first. Or only `small` ones."""
    found = readers(model)
    stated = {name: declared(layer) for layer in model.layers if layer.type == "Input" for name in layer.outputs}

    def shape(name: str, size: Size | None) -> Shape:
        if not (reader := found.get(name)) or size is None:
            return stated[name] or (shape(name, _USUAL[0]) if reader else at(3, size or _USUAL[0]))
        layer = reader.layer
        if layer.type in ("LSTM", "GRU"):
            state = layer["hidden_size" if reader.place == 2 else "num_output"]
            return (layer.weights["bias"].shape[0], state) if reader.place else (1, reader.width)
        if layer.type == "Convolution1D":
            return reader.width, layer["kernel_w"] if size == _USUAL[0] else at(0, size)[-1]
        if layer.type == "InnerProduct":
            return at(stated[name][0], size) if len(stated[name]) == 3 else (reader.width,)
        return at(reader.width, size)

    side = next((shape[-1] for shape in stated.values() if shape), None)
    usual = sorted(_USUAL, key=lambda size: abs(at(0, size)[-1] - side)) if side else _USUAL
    sizes: list[Size | None] = [*_SMALL] if small else [None, *usual]
    every = (tuple((name, shape(name, size)) for name in stated) for size in sizes)
    return list(map(dict, dict.fromkeys(every)))


def at(channels: int, size: Size) -> Shape:
    return (channels, size, size) if isinstance(size, int) else (channels, *size)


def noise(inputs: Mapping[str, Shape]) -> dict[str, Array]:
    random = np.random.RandomState(0)
    return {name: random.random_sample(shape).astype(np.float32) for name, shape in inputs.items()}


class Trials(ExitStack):
    """Keeps the model loaded between runs, and loads it again after the runtime gave up."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.problems: list[str] = []  # of the candidates that did not run
        self._model = model
        self._loaded: Runtime | None = None

    def first(self, candidates: Iterable[Mapping[str, Shape]]) -> Trial | None:
        for candidate in candidates:
            if any(math.prod(shape) > MAX_VALUES for shape in candidate.values()):
                self.problems.append(f"an input has over {MAX_VALUES:,} values")
                continue
            # A failure to load is no fault of the candidate.
            self._loaded = loaded = self._loaded or self.enter_context(self._model.loaded())
            try:
                if not (problem := self._model.attempt(loaded, noise(candidate))):
                    return Trial(dict(candidate), loaded.values(self._model.outputs))
            except RefusedError as error:
                problem, self._loaded = str(error), None
                self.close()
            self.problems.append(problem)
        return None
