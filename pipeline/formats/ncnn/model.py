"""Read, edit, run and write a whole ncnn model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pipeline.core import files
from pipeline.core.errors import InputError, reporting_file_errors
from pipeline.formats import suffixes
from pipeline.formats.ncnn import param, runtime, shapes
from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.runtime import Array, RefusedError, Runtime
from pipeline.formats.records import Shape

type _Arrays = list[tuple[int, bool]]  # a layer's arrays, each as its length and whether it has a tag


@dataclass
class Model:
    """A model is a list of layers, in the order in which they run. The list and its layers may be edited."""

    layers: list[Layer]
    _spelling: param.Spelling = field(default_factory=param.Spelling, repr=False, compare=False)
    # The last state that the runtime has checked. Its time to load a network grows with the square of the layers.
    _checked: tuple[str, list[_Arrays]] | None = field(default=None, repr=False, compare=False)

    def __getitem__(self, name: str) -> Layer:
        """Return the layer with this name."""
        for layer in self.layers:
            if layer.name == name:
                return layer
        raise KeyError(f"the model has no layer {name!r}")

    @property
    def inputs(self) -> list[str]:
        """Return the names of the model's inputs."""
        return [name for layer in self.layers if layer.type == "Input" for name in layer.outputs]

    @property
    def outputs(self) -> list[str]:
        """Return the names of the model's outputs, which are the layer outputs that no layer reads."""
        used = {name for layer in self.layers for name in layer.inputs}
        return [name for layer in self.layers for name in layer.outputs if name not in used]

    def blobs(self) -> list[Blob]:
        """Return every array of weights, in the order of the `.bin`."""
        return [blob for layer in self.layers for blob in layer.weights.values()]

    def store_as(self, storage: Literal["fp32", "fp16"]) -> None:
        """Convert the weights to `storage` in place. Arrays in int8 stay, as do raw ones, which must be fp32."""
        for layer in self.layers:
            for name, blob in layer.weights.items():
                if blob.storage not in ("raw", "int8", storage):
                    layer.weights[name] = Blob.of(blob.array, storage)

    def write(self, path: str | Path) -> None:
        """Write the `.param` to `path`, and the `.bin` beside it.

        Nothing is written if an edit left a layer's parameters and weights inconsistent.
        """
        target = Path(path).expanduser()
        if not suffixes.is_param(target.name):
            raise InputError(
                f"{target} does not end in .param.", "Give a name with that ending; the .bin is put beside it."
            )
        text = self._check()
        with (
            reporting_file_errors(),
            files.replacing(target) as graph,
            files.replacing(suffixes.bin_of(target)) as weights,
        ):
            graph.write_bytes(text.encode())
            self._write_weights(weights)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run the model and return every output by name.

        Inputs have no batch axis, so an image is (channels, height, width).
        """
        if inputs.keys() != set(self.inputs):
            raise InputError(f"The model's inputs are {', '.join(self.inputs)}.", "Give an array for each of them.")
        try:
            with self.loaded() as loaded:
                if problem := self.try_run(loaded, inputs):
                    raise RefusedError(problem)
                return loaded.values(self.outputs)
        except RefusedError as error:
            raise InputError(f"ncnn cannot run the model: {error}.", "Check the inputs' shapes.") from None

    @contextmanager
    def loaded(self) -> Iterator[Runtime]:
        """Yield a runtime that has loaded the model as it is now, with any edits."""
        text = self._check()
        with tempfile.TemporaryDirectory() as folder:
            self._write_weights(weights := Path(folder, "model.bin"))
            with runtime.started(text, weights) as started:
                yield started

    def try_run(self, loaded: Runtime, inputs: Mapping[str, ArrayLike]) -> str | None:
        """Run the model layer by layer, and return None if every layer gets a shape that it can take.

        Otherwise stop before the first layer that does not, and return the reason.
        """
        if invalid := [name for name, array in inputs.items() if not (0 < np.ndim(array) <= 4 and np.size(array))]:
            return f"its input {invalid[0]} must have one to four axes, and no empty one"
        loaded.feed(inputs)
        blob_shapes: dict[str, Shape] = {}
        pending: list[str] = []  # one call computes all blobs up to the next check
        for layer in self.layers:
            if shapes.is_checked(layer):
                blob_shapes |= loaded.shapes(pending)
                pending = []
                if problem := shapes.input_problem(layer, [blob_shapes[name] for name in layer.inputs]):
                    return problem
            pending += layer.outputs
        loaded.shapes(pending)
        return None

    def _write_weights(self, path: Path) -> None:
        with path.open("wb") as stream:
            stream.writelines(blob.data for blob in self.blobs())

    def _check(self) -> str:
        """Return the text of the `.param`, or raise `InputError` if ncnn refuses it or the weights do not fit it."""
        stored = [[(blob.size, blob.storage != "raw") for blob in layer.weights.values()] for layer in self.layers]
        try:
            if self._checked == (text := self._spelling.render(self.layers), stored):
                return text
            param.parse(text)
            with runtime.started(text) as started:
                wanted = started.arrays(sum(blob.size for blob in self.blobs()))
        except (ValueError, RefusedError) as error:
            raise InputError(f"ncnn cannot load the edited model: {error}.", "Correct that layer.") from None
        for layer, arrays, held in zip(self.layers, wanted, stored, strict=False):
            if arrays != held:
                reads, has = (
                    ", ".join(f"{size} {'tagged' if tagged else 'raw'}" for size, tagged in side) or "no"
                    for side in (arrays, held)
                )
                raise InputError(
                    f"According to its parameters, {layer.name} reads {reads} values, and it has {has} values.",
                    "Change its parameters and its weights together.",
                )
        self._checked = text, stored
        return text


def read(path: Path) -> Model:
    """Return the model from the `.param` at `path` and the `.bin` beside it.

    Raise `InputError` if either is malformed, or if they do not belong together.
    """
    try:
        if path.stat().st_size > param.MAX_BYTES:
            raise ValueError(f"it is over {param.MAX_BYTES // 10**6} MB")
        layers, spelling = param.parse(path.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.", "Give a .param as ncnn's tools write it, in UTF-8.") from None
    if not (weights := suffixes.bin_of(path)).is_file():
        raise InputError(f"{path} has no {weights.name} beside it.", "Put the model's weights there.")
    content = memoryview(weights.read_bytes())
    try:
        # The runtime says which arrays each layer reads, so hubship needs no table of layer types for that.
        with runtime.started(text := spelling.render(layers)) as started:
            wanted = started.arrays(len(content))
    except RefusedError as error:
        raise InputError(
            f"ncnn cannot load {path}: {error}.", "Check that layer's line. A custom layer cannot be read."
        ) from None

    rest, remedy = content, f"Check that it is complete, and that it was made with {path.name}."
    for layer, arrays in zip(layers, wanted, strict=False):
        blobs = []
        for count, tagged in arrays:
            if count < 1:
                raise InputError(f"In {path}, {layer.name} asks for {count} weights.", "Correct its parameters.")
            if not (blob := Blob.parse(rest, count, tagged=tagged)):
                raise InputError(f"{weights} ends after {len(content):,} bytes, within the layer {layer.name}.", remedy)
            blobs.append(blob)
            rest = rest[len(blob.data) :]
        layer.set_weights(blobs)
    if rest:
        raise InputError(f"{weights} has {len(rest):,} bytes more than its layers read.", remedy)
    return Model(layers, spelling, (text, wanted))
