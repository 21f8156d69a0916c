"""Guess the input shapes of an ncnn model and try them, since its files often state none or wrong ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

import numpy as np

from pipeline.core import limits
from pipeline.formats.ncnn import shapes
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.model import Model
from pipeline.formats.ncnn.runtime import Array, RefusedError, Runtime
from pipeline.formats.records import Shape

MAX_VALUES = 4 * limits.MAX_SIDE**2  # the most values in one input
_MAX_RELOADED_LAYERS = 50_000  # enough to load a model of 1,800 layers again after every usual size

type Size = int | tuple[int, int]  # the side of a square, or height and width

_USUAL_SIZES: list[Size] = [224, 256, 320, (240, 320), 352, 384, 416, 512, (480, 640), 640]
_USUAL_SIZES += [227, 299, 192, 160, 128, 112, 96, 80, 64, 48, 32, 28]
_SMALL_SIZES = (32, 48, 64, 96, 128)
# A model with one of these layers is taken not to be an upscaler, since they tend to fix a size.
_SIZE_FIXING_LAYERS = {"InnerProduct", "Reshape", "Flatten", "Pooling", "Gemm", "MemoryData"}
# These layers are taken to give as many channels as they get.
_CHANNEL_KEEPING_LAYERS = {
    "BatchNorm", "Bias", "BinaryOp", "Clip", "Crop", "Dropout", "Eltwise", "InstanceNorm", "Interp", "Noop", "Padding",
    "Pooling", "Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Split", "UnaryOp",
}  # fmt: skip


class Trial(NamedTuple):
    """A trial is a run that succeeded, with its input shapes and its outputs."""

    inputs: dict[str, Shape]
    outputs: dict[str, Array]


class Reader(NamedTuple):
    """A reader is the first layer whose weights fix the number of channels or features of a model's input."""

    layer: Layer
    input_index: int  # which of the layer's inputs the model's input reaches
    width: int  # the channels or features that the model's input must have


def first_readers(model: Model) -> dict[str, Reader]:
    """Return the reader of each input that has one, found by a breadth-first walk from that input."""
    consumers = defaultdict(list)
    for layer in model.layers:
        for input_index, name in enumerate(layer.inputs):
            consumers[name].append((layer, input_index))
    by_input, inputs = {}, model.inputs
    # The walks of thousands of inputs could each cross the whole model, so they share a number of steps.
    steps = max(100, 20 * sum(len(layer.outputs) for layer in model.layers) // max(1, len(inputs)))
    for start in inputs:
        factors, queue = {start: 1}, [start]  # each blob's channels as a multiple of the input's
        arrived = Counter[int]()  # for each layer, how many of its inputs the walk has reached
        for name in islice(queue, steps):
            for layer, input_index in consumers[name]:
                factor = factors[name]
                arrived[id(layer)] += 1
                if (width := shapes.input_width(layer)) and start not in by_input and not width % factor:
                    by_input[start] = Reader(layer, input_index, width // factor)
                elif layer.type == "Reorg":
                    factor *= max(1, layer["stride"]) ** 2
                elif layer.type == "Concat" and arrived[id(layer)] == len(layer.inputs) and layer["axis"] == 0:
                    factor = sum(factors[other] for other in layer.inputs)
                elif layer.type not in _CHANNEL_KEEPING_LAYERS:
                    continue
                queue += [output for output in layer.outputs if output not in factors]
                factors |= dict.fromkeys(layer.outputs, factor)
            if start in by_input:
                break
    return by_input


def _stated_shape(layer: Layer) -> Shape:
    """Return the shape that an `Input` layer states, which real files often get wrong."""
    return tuple(side for side in (layer["c"], layer["d"], layer["h"], layer["w"]) if side > 0)


def may_upscale(model: Model) -> bool:
    """Return whether the model could be an upscaler, judging by the types of its layers."""
    return _SIZE_FIXING_LAYERS.isdisjoint(layer.type for layer in model.layers)


def candidate_shapes(model: Model, *, small: bool = False) -> list[dict[str, Shape]]:
    """Return the shapes to try for the model's inputs, likeliest first.

    The shapes that the file states come first, and then the usual sizes, starting with the nearest to the stated one.
    With `small`, only a few small sizes are returned.
    """
    reader_of = first_readers(model)
    stated = {name: _stated_shape(layer) for layer in model.layers if layer.type == "Input" for name in layer.outputs}

    def shape(name: str, size: Size | None) -> Shape:
        """Return the shape of one input at `size`. A size of None asks for the shape that the file states."""
        if not (reader := reader_of.get(name)) or size is None:
            return stated[name] or (shape(name, _USUAL_SIZES[0]) if reader else image_shape(3, size or _USUAL_SIZES[0]))
        layer = reader.layer
        if layer.type in ("LSTM", "GRU"):
            # The first input is a sequence, here of one step. The others are states, with a row for each direction.
            state = layer["hidden_size" if reader.input_index == 2 else "num_output"]
            return (layer.weights["bias"].shape[0], state) if reader.input_index else (1, reader.width)
        if layer.type == "Convolution1D":
            return reader.width, layer["kernel_w"] if size == _USUAL_SIZES[0] else image_shape(0, size)[-1]
        if layer.type == "InnerProduct":
            return image_shape(stated[name][0], size) if len(stated[name]) == 3 else (reader.width,)
        return image_shape(reader.width, size)

    side = next((shape[-1] for shape in stated.values() if shape), None)
    usual = sorted(_USUAL_SIZES, key=lambda size: abs(image_shape(0, size)[-1] - side)) if side else _USUAL_SIZES
    sizes: list[Size | None] = [*_SMALL_SIZES] if small else [None, *usual]
    candidates = (tuple((name, shape(name, size)) for name in stated) for size in sizes)
    return list(map(dict, dict.fromkeys(candidates)))  # without repeats


def image_shape(channels: int, size: Size) -> Shape:
    """Return the shape (channels, height, width) of an image of this size."""
    return (channels, size, size) if isinstance(size, int) else (channels, *size)


def random_inputs(inputs: Mapping[str, Shape]) -> dict[str, Array]:
    """Return random inputs of these shapes, with values in 0..1. They are the same on every call."""
    random = np.random.RandomState(0)
    return {name: random.random_sample(shape).astype(np.float32) for name, shape in inputs.items()}


class Trials(ExitStack):
    """This context manager keeps a model loaded between runs, and loads it again after the runtime fails.

    A model of thousands of layers takes seconds to load, and so gets fewer tries after such failures.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.problems: list[str] = []  # why each failed candidate did not run
        self._model = model
        self._failure = ""  # how the runtime last failed
        self._loaded: Runtime | None = None
        self._loads_left = max(2, _MAX_RELOADED_LAYERS // len(model.layers))

    def first(self, candidates: Iterable[Mapping[str, Shape]]) -> Trial | None:
        """Run the candidate shapes in turn, and return the first trial that succeeds, or None if all fail."""
        for candidate in candidates:
            if any(math.prod(shape) > MAX_VALUES for shape in candidate.values()):
                self.problems.append(f"an input has over {MAX_VALUES:,} values")
                continue
            if not self._loaded and not self._loads_left:
                self.problems.append(self._failure)
                break
            self._loads_left -= not self._loaded
            # Outside the `try`, since a failure to load is not the candidate's fault.
            self._loaded = loaded = self._loaded or self.enter_context(self._model.loaded())
            try:
                if not (problem := self._model.try_run(loaded, random_inputs(candidate))):
                    return Trial(dict(candidate), loaded.values(self._model.outputs))
            except RefusedError as error:
                problem, self._loaded = str(error), None
                self._failure = problem
                self.close()
            self.problems.append(problem)
        return None
