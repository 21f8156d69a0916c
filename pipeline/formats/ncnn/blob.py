"""One array of weights, as a `.bin` stores it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.core.errors import InputError

# A layer reads some of its arrays as `raw` fp32, and the others behind a tag that names their type.
Storage = Literal["raw", "fp32", "fp16", "int8", "table"]

_TAGS: dict[Storage, int] = {"fp32": 0, "fp16": 0x01306B47, "int8": 0x000D4B38}
_TAGGED: dict[int, Storage] = {tag: storage for storage, tag in _TAGS.items()} | {0x0002C056: "fp32"}
_TYPES = {"raw": "<f4", "fp32": "<f4", "fp16": "<f2", "int8": "i1"}
_TABLE = 256  # of floats, which one byte per value indexes
_HALVES = np.arange(2**16, dtype="<u2").view("<f2").astype(np.float32)  # looking up is quicker than NumPy's cast


@dataclass
class Blob:
    storage: Storage
    shape: tuple[int, ...]
    data: bytes | memoryview = field(repr=False)  # with its tag and its padding

    @classmethod
    def at(cls, content: memoryview, count: int, *, tagged: bool) -> Self | None:
        """The blob that `content` starts with; None if that is too short."""
        storage = _TAGGED.get(int.from_bytes(content[:4], "little"), "table") if tagged else "raw"
        size = 4 * _TABLE + count if storage == "table" else count * np.dtype(_TYPES[storage]).itemsize
        size += 4 * tagged + -size % 4
        return cls(storage, (count,), content[:size]) if size <= len(content) else None

    @classmethod
    def of(cls, values: ArrayLike, storage: Storage) -> Self:
        """Values are rounded to the storage's precision. One that it cannot hold is an error."""
        if storage not in _TYPES:
            raise InputError(f"Weights cannot be written as {storage}.", f"Choose one of: {', '.join(_TYPES)}.")
        given = np.asarray(values)
        with np.errstate(over="ignore", invalid="ignore"):
            stored = given.astype(_TYPES[storage], order="C")
        if storage == "int8":
            unfit = given[stored != given]
        else:  # the extremes are quick to find, and nearly always settle it
            within = np.abs(given).max(initial=0) <= np.finfo(stored.dtype).max
            unfit = np.empty(0) if within else given[np.isinf(stored) & np.isfinite(given)]
        if unfit.size:
            raise InputError(f"{storage} cannot hold the weight {unfit[0]:g}.", "Store it as fp32.")
        tag = _TAGS[storage].to_bytes(4, "little") if storage != "raw" else b""
        return cls(storage, given.shape, b"".join([tag, stored.data, bytes(-stored.nbytes % 4)]))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> NDArray[Any]:
        """In fp32, or the integers of int8. It is read-only: assign to change the weights."""
        if self.storage == "table":
            table = np.frombuffer(self.data, "<f4", _TABLE, 4)
            values: NDArray[Any] = table[np.frombuffer(self.data, "u1", self.size, 4 + table.nbytes)]
        else:
            values = np.frombuffer(self.data, _TYPES[self.storage], self.size, 4 * (self.storage != "raw"))
        if self.storage == "fp16":
            values = _HALVES.take(values.view("<u2"))
        values.flags.writeable = False
        return values.reshape(self.shape)

    @array.setter
    def array(self, values: ArrayLike) -> None:
        """Keeps the storage, but for a table, which cannot hold other values."""
        new = Blob.of(values, "fp32" if self.storage == "table" else self.storage)
        self.storage, self.shape, self.data = new.storage, new.shape, new.data
