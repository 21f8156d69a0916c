"""Parse, edit and format an ncnn layer, which is one line of a `.param` and its weights."""

import math
import re
from copy import copy
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

from pipeline.core.errors import InputError
from pipeline.formats.ncnn import schema
from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.schema import Value

_ARRAY_KEY = -23300  # an array that starts with its length has this key, minus the parameter's id
_MAX_IDS = 32  # ncnn's parameter ids are below this
_NAME = re.compile(r"[^\s\0]{1,255}")
_ENTRY = re.compile(r'(-?[0-9]{1,5})=("[^"\0]{0,240}"|[A-Za-z][^\s\0]{0,240}|[-+.,0-9][^\s\0]*)(?:\s+|$)')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
# The runtime reads at most 15 characters of a number.
_NUMBER = re.compile(r"(?=.{1,15}$)[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


@dataclass
class Layer:
    """A layer has a type, a name, the names of its inputs and outputs, parameters and weights.

    Index it by name or id, as in `layer["num_output"]` or `layer[0]`, to get or set a parameter. `weights` is in the
    order of the `.bin`.
    """

    type: str
    name: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    weights: dict[str, Blob] = field(default_factory=dict)
    _entries: dict[int, str] = field(default_factory=dict, repr=False)  # each parameter's `key=value` text, by id

    @classmethod
    def parse(cls, line: str) -> Self:
        """Return the layer that a line of a `.param` describes, or raise a `ValueError` that says what is wrong."""
        kind, name, num_inputs, num_outputs, rest = (*line.split(None, 4), "", "", "", "")[:5]
        if not all(re.fullmatch("[0-9]{1,6}", count) for count in (num_inputs, num_outputs)):
            raise ValueError("it does not start with a type, a name, and the numbers of inputs and outputs")
        words = rest.split(None, count := int(num_inputs) + int(num_outputs))
        if len(words) < count:
            raise ValueError(f"it names fewer than its {count} inputs and outputs")
        layer = cls(kind, name, words[: int(num_inputs)], words[int(num_inputs) : count])
        entries, offset = "".join(words[count:]), 0
        while offset < len(entries):
            if not (match := _ENTRY.match(entries, offset)):
                raise ValueError(f"{entries[offset:].split()[0]!r:.60} is no parameter of the form 0=1")
            entry, offset = match[0].rstrip(), match.end()
            layer._entries[_decode(entry)[0]] = entry
        for key, parameter in schema.parameters(kind).items():
            if not isinstance(value := layer[key], _allowed_types(parameter)):
                raise ValueError(f"its {key} is {value!r:.40}, which has the wrong type")
        layer.line()  # raises if a name is invalid
        return layer

    def line(self) -> str:
        """Return the layer's line in a `.param`, or raise `ValueError` if one of its names is invalid."""
        for word in (self.type, self.name, *self.inputs, *self.outputs):
            if not _NAME.fullmatch(word) or len(word.encode()) > 255:
                raise ValueError(f"{word!r:.60} is not a valid name, which has up to 255 bytes and no spaces")
        counts = f"{self.type:<24} {self.name:<24} {len(self.inputs)} {len(self.outputs)}"
        return " ".join([counts, *self.inputs, *self.outputs, *self._entries.values()])

    @property
    def params(self) -> dict[str | int, Value]:
        """Return a copy of all parameters with the defaults filled in, by name if they have one and otherwise by id."""
        named = schema.parameters(self.type)
        others = sorted(self._entries.keys() - {parameter.id for parameter in named.values()})
        keys: list[str | int] = [*named, *others]
        return {key: self[key] for key in keys}

    def __getitem__(self, key: str | int) -> Any:
        """Return a parameter's value, or its default if the layer does not set it."""
        id, parameter = self._parameter(key)
        if id in self._entries:
            return _decode(self._entries[id])[1]
        if not parameter:
            raise KeyError(f"{self.name} does not set parameter {id}, and its default is unknown")
        return self[parameter.default] if isinstance(parameter.default, str) else copy(parameter.default)

    def __setitem__(self, key: str | int, value: Value) -> None:
        """Set a parameter, or raise `InputError` if the runtime would misread the value."""
        id, parameter = self._parameter(key)
        try:
            entry = _encode(id, value, parameter)
            if not _ENTRY.fullmatch(entry) or "\n" in entry:
                raise ValueError("a string has at most 240 characters, and no quote or line end")
            _decode(entry)  # raises if the id or a number is out of range
        except ValueError as error:
            raise InputError(f"{key} of {self.name} cannot be {value!r:.60}: {error}.", "Correct it.") from None
        self._entries[id] = entry

    def _parameter(self, key: str | int) -> tuple[int, schema.Parameter | None]:
        """Return the id for a parameter's name or id, and its entry in the schema if it has one."""
        named = schema.parameters(self.type)
        if isinstance(key, int):
            return key, next((parameter for parameter in named.values() if parameter.id == key), None)
        if key not in named:
            raise KeyError(f"{self.type} has no parameter {key!r}. Give its id, or one of: {', '.join(named)}")
        return named[key].id, named[key]

    def set_weights(self, blobs: list[Blob]) -> None:
        """Store flat arrays, given in the order of the `.bin`, under the names and shapes that the schema gives them.

        An array that the schema does not know is named by its position. One that does not fit its shape stays flat.
        """
        known = schema.weights(self.type, self.params) if blobs else []
        for index, blob in enumerate(blobs):
            name, shape = known[index] if index < len(known) else (str(index), (-1,))
            inferred = blob.size // max(1, math.prod(side for side in shape if side > 0))
            shape = tuple(inferred if side < 0 else side for side in shape)
            self.weights[name] = Blob(blob.storage, shape if math.prod(shape) == blob.size else blob.shape, blob.data)


def _allowed_types(parameter: schema.Parameter) -> tuple[type, ...]:
    """Return the Python types that the parameter's value may have."""
    if isinstance(parameter.default, list):
        return (list,)
    return (int, float) if parameter.is_float else (int,)


def _decode(entry: str) -> tuple[int, Value]:
    """Return the id and value of a `key=value` entry, or raise `ValueError` if the runtime would misread it."""
    key, _, text = entry.partition("=")
    counted = int(key) <= _ARRAY_KEY
    if not 0 <= (id := _ARRAY_KEY - int(key) if counted else int(key)) < _MAX_IDS:
        raise ValueError(f"ncnn has no parameter {key}")
    if not counted and (text[0].isalpha() or text[0] == '"'):
        return id, text.strip('"')
    words = text.removesuffix(",").split(",")
    if unfit := [word for word in words if not _NUMBER.fullmatch(word)]:
        raise ValueError(f"{unfit[0]!r:.40} is not a number of up to 15 characters")
    numbers: list[Any] = [int(word) if _INTEGER.fullmatch(word) else float(word) for word in words]
    if any(isinstance(number, int) and not -(2**31) <= number < 2**31 for number in numbers):
        raise ValueError(f"{text:.40} does not fit in 32 bits")
    if counted and (numbers[0] != len(numbers) - 1 or not isinstance(numbers[0], int)):
        raise ValueError(f"the array {key} announces {numbers[0]} values, and has {len(numbers) - 1}")
    if counted:
        return id, numbers[1:]
    return id, numbers if "," in text else numbers[0]


def _encode(id: int, value: Value, parameter: schema.Parameter | None) -> str:
    """Return the `key=value` entry for a value, or raise `ValueError` if the value does not suit the parameter."""
    if parameter and (isinstance(value, str) or isinstance(value, Real) == isinstance(parameter.default, list)):
        raise ValueError(f"it takes a {'list' if isinstance(parameter.default, list) else 'number'}")
    if isinstance(value, str):
        return f'{id}="{value}"'
    numbers: Any = [value] if isinstance(value, Real) else value
    if not all(map(math.isfinite, numbers)):
        raise ValueError("it must be finite")
    whole = all(isinstance(number, Integral) for number in numbers)
    if parameter and not (whole or parameter.is_float):
        raise ValueError("it takes whole numbers")
    # The runtime takes the type from the spelling: for a float written as 1, it would use the bits of the integer 1.
    as_float = not whole or (parameter is not None and parameter.is_float)
    words = [f"{number:.8e}" if as_float else str(int(number)) for number in numbers]
    return f"{id}={words[0]}" if isinstance(value, Real) else f"{_ARRAY_KEY - id}={','.join([str(len(words)), *words])}"
