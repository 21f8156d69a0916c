"""A layer: one line of a `.param`, and its weights."""

import math
import re
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

from pipeline.core.errors import InputError
from pipeline.formats.ncnn import schema
from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.schema import Value

_COUNTED = -23300  # minus an id: the key of an array that starts with its length
_IDS = 32
_NAME = re.compile(r"[^\s\0]{1,255}")
_ENTRY = re.compile(r'(-?[0-9]{1,5})=("[^"\0]{0,240}"|[A-Za-z][^\s\0]{0,240}|[-+.,0-9][^\s\0]*)(?:\s+|$)')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
# The runtime reads 15 characters of a number.
_NUMBER = re.compile(r"(?=.{1,15}$)[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


@dataclass
class Layer:
    """`layer["num_output"]` and `layer[0]` get and set a parameter. `weights` are in the file's order."""

    type: str
    name: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    weights: dict[str, Blob] = field(default_factory=dict)
    _entries: dict[int, str] = field(default_factory=dict, repr=False)  # `key=value` by id, as it is written

    @classmethod
    def parse(cls, line: str) -> Self:
        """Raises a ValueError that says what is wrong."""
        kind, name, takes, gives, rest = (*line.split(None, 4), "", "", "", "")[:5]
        if not all(re.fullmatch("[0-9]{1,6}", count) for count in (takes, gives)):
            raise ValueError("it does not start with a type, a name, and the numbers of inputs and outputs")
        words = rest.split(None, count := int(takes) + int(gives))
        if len(words) < count:
            raise ValueError(f"it names fewer than its {count} inputs and outputs")
        layer = cls(kind, name, words[: int(takes)], words[int(takes) : count])
        entries, at = "".join(words[count:]), 0
        while at < len(entries):
            if not (found := _ENTRY.match(entries, at)):
                raise ValueError(f"{entries[at:].split()[0]!r:.60} is no parameter of the form 0=1")
            entry, at = found[0].rstrip(), found.end()
            layer._entries[_decoded(entry)[0]] = entry
        for key, parameter in schema.parameters(kind).items():
            if not isinstance(value := layer[key], _types(parameter)):
                raise ValueError(f"its {key} is {value!r:.40}, which is of another type")
        layer.line()  # which judges the names
        return layer

    def line(self) -> str:
        for word in (self.type, self.name, *self.inputs, *self.outputs):
            if not _NAME.fullmatch(word) or len(word.encode()) > 255:
                raise ValueError(f"{word!r:.60} is no name of up to 255 bytes without spaces")
        counts = f"{self.type:<24} {self.name:<24} {len(self.inputs)} {len(self.outputs)}"
        return " ".join([counts, *self.inputs, *self.outputs, *self._entries.values()])

    @property
    def params(self) -> dict[str | int, Value]:
        """Every parameter with its default filled in: by name where it has one, and else by id. It is a copy."""
        named = schema.parameters(self.type)
        others = sorted(self._entries.keys() - {parameter.id for parameter in named.values()})
        keys: list[str | int] = [*named, *others]
        return {key: self[key] for key in keys}

    def __getitem__(self, key: str | int) -> Any:
        id, parameter = self._parameter(key)
        if id in self._entries:
            return _decoded(self._entries[id])[1]
        if not parameter:
            raise KeyError(f"{self.name} does not set parameter {id}, and its default is unknown")
        default = parameter.default
        return self[default] if isinstance(default, str) else list(default) if isinstance(default, list) else default

    def __setitem__(self, key: str | int, value: Value) -> None:
        id, parameter = self._parameter(key)
        try:
            entry = _encoded(id, value, parameter)
            if not _ENTRY.fullmatch(entry) or "\n" in entry:
                raise ValueError("a string has at most 240 characters, and no quote or line end")
            _decoded(entry)
        except ValueError as error:
            raise InputError(f"{key} of {self.name} cannot be {value!r:.60}: {error}.", "Correct it.") from None
        self._entries[id] = entry

    def _parameter(self, key: str | int) -> tuple[int, schema.Parameter | None]:
        named = schema.parameters(self.type)
        if isinstance(key, int):
            return key, next((parameter for parameter in named.values() if parameter.id == key), None)
        if key not in named:
            raise KeyError(f"{self.type} has no parameter {key!r}. Give its id, or one of: {', '.join(named)}")
        return named[key].id, named[key]

    def adopt(self, blobs: list[Blob]) -> None:
        """Gives flat arrays, in the file's order, their names and shapes."""
        known = schema.weights(self.type, self.params) if blobs else []
        for place, blob in enumerate(blobs):
            name, shape = known[place] if place < len(known) else (str(place), (-1,))
            rest = blob.size // max(1, math.prod(side for side in shape if side > 0))
            shape = tuple(rest if side < 0 else side for side in shape)
            self.weights[name] = Blob(blob.storage, shape if math.prod(shape) == blob.size else blob.shape, blob.data)


def _types(parameter: schema.Parameter) -> tuple[type, ...]:
    return (list,) if isinstance(parameter.default, list) else (int, float) if parameter.is_float else (int,)


def _decoded(entry: str) -> tuple[int, Value]:
    key, _, text = entry.partition("=")
    counted = int(key) <= _COUNTED
    if not 0 <= (id := _COUNTED - int(key) if counted else int(key)) < _IDS:
        raise ValueError(f"ncnn has no parameter {key}")
    if not counted and (text[0].isalpha() or text[0] == '"'):
        return id, text.strip('"')
    words = text.removesuffix(",").split(",")
    if unfit := [word for word in words if not _NUMBER.fullmatch(word)]:
        raise ValueError(f"{unfit[0]!r:.40} is no number of up to 15 characters")
    numbers: list[Any] = [int(word) if _INTEGER.fullmatch(word) else float(word) for word in words]
    if any(isinstance(number, int) and not -(2**31) <= number < 2**31 for number in numbers):
        raise ValueError(f"{text:.40} is beyond 32 bits")
    if counted and (numbers[0] != len(numbers) - 1 or not isinstance(numbers[0], int)):
        raise ValueError(f"the array {key} announces {numbers[0]} values, and has {len(numbers) - 1}")
    return id, numbers[1:] if counted else numbers if "," in text else numbers[0]


def _encoded(id: int, value: Value, parameter: schema.Parameter | None) -> str:
    if parameter and (isinstance(value, str) or isinstance(value, Real) == isinstance(parameter.default, list)):
        raise ValueError(f"it is a {'list' if isinstance(parameter.default, list) else 'number'}")
    if isinstance(value, str):
        return f'{id}="{value}"'
    numbers: Any = [value] if isinstance(value, Real) else value
    if not all(map(math.isfinite, numbers)):
        raise ValueError("it must be finite")
    whole = all(isinstance(number, Integral) for number in numbers)
    if parameter and not (whole or parameter.is_float):
        raise ValueError("it takes whole numbers")
    # The runtime goes by the spelling, and would read a float that is written as 1 as the integer's bits.
    as_float = not whole or (parameter and parameter.is_float)
    words = [f"{number:.8e}" if as_float else str(int(number)) for number in numbers]
    return f"{id}={words[0]}" if isinstance(value, Real) else f"{_COUNTED - id}={','.join([str(len(words)), *words])}"
