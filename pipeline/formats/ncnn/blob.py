"""Encode and decode the arrays of weights in an ncnn `.bin`."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.core.errors import InputError

# A layer reads some of its arrays as `raw` fp32. The others start with a four-byte tag that names their type.
Storage = Literal["raw", "fp32", "fp16", "int8", "table"]

_TAGS: dict[Storage, int] = {"fp32": 0, "fp16": 0x01306B47, "int8": 0x000D4B38}
_STORAGE_BY_TAG: dict[int, Storage] = {tag: storage for storage, tag in _TAGS.items()} | {0x0002C056: "fp32"}
_DTYPES = {"raw": "<f4", "fp32": "<f4", "fp16": "<f2", "int8": "i1"}
_TABLE_SIZE = 256  # a "table" array holds this many floats, and then one byte per value that indexes them
# Every fp16 value as fp32, since a lookup is quicker than NumPy's cast.
_FP16_TO_FP32 = np.arange(2**16, dtype="<u2").view("<f2").astype(np.float32)


@dataclass
class Blob:
    """A blob is one array of weights, kept as the bytes that the `.bin` stores."""

    storage: Storage
    shape: tuple[int, ...]
    data: bytes | memoryview = field(repr=False)  # including the tag, and the padding to a multiple of four bytes

    @classmethod
    def parse(cls, content: memoryview, count: int, *, tagged: bool) -> Self | None:
        """Return the flat blob of `count` values at the start of `content`, or None if `content` is too short."""
        storage = _STORAGE_BY_TAG.get(int.from_bytes(content[:4], "little"), "table") if tagged else "raw"
        size = 4 * _TABLE_SIZE + count if storage == "table" else count * np.dtype(_DTYPES[storage]).itemsize
        size += (4 if tagged else 0) + -size % 4
        return cls(storage, (count,), content[:size]) if size <= len(content) else None

    @classmethod
    def of(cls, values: ArrayLike, storage: Storage) -> Self:
        """Return a blob of `values`, rounded to the storage's precision.

        Raise `InputError` for a value that the storage cannot hold.
        """
        if storage not in _DTYPES:
            raise InputError(f"Weights cannot be written as {storage}.", f"Choose one of: {', '.join(_DTYPES)}.")
        source = np.asarray(values)
        with np.errstate(over="ignore", invalid="ignore"):
            stored = source.astype(_DTYPES[storage], order="C")
        if storage == "int8":
            unfit = source[stored != source]
        else:  # the largest magnitude is quick to find, and nearly always rules out an overflow
            in_range = np.abs(source).max(initial=0) <= np.finfo(stored.dtype).max
            unfit = np.empty(0) if in_range else source[np.isinf(stored) & np.isfinite(source)]
        if unfit.size:
            raise InputError(f"{storage} cannot hold the weight {unfit[0]:g}.", "Store it as fp32.")
        tag = _TAGS[storage].to_bytes(4, "little") if storage != "raw" else b""
        return cls(storage, source.shape, b"".join([tag, stored.data, bytes(-stored.nbytes % 4)]))

    @property
    def size(self) -> int:
        """Return the number of values."""
        return math.prod(self.shape)

    @property
    def array(self) -> NDArray[Any]:
        """Return the values in fp32, or as integers if the storage is int8.

        The array is read-only. Assign to this property to change the weights.
        """
        if self.storage == "table":
            table = np.frombuffer(self.data, "<f4", _TABLE_SIZE, 4)
            values: NDArray[Any] = table[np.frombuffer(self.data, "u1", self.size, 4 + table.nbytes)]
        else:
            values = np.frombuffer(self.data, _DTYPES[self.storage], self.size, 0 if self.storage == "raw" else 4)
        if self.storage == "fp16":
            values = _FP16_TO_FP32.take(values.view("<u2"))
        values.flags.writeable = False
        return values.reshape(self.shape)

    @array.setter
    def array(self, values: ArrayLike) -> None:
        """Replace the values and keep the storage. A table cannot hold other values, so it becomes fp32."""
        new = Blob.of(values, "fp32" if self.storage == "table" else self.storage)
        self.storage, self.shape, self.data = new.storage, new.shape, new.data
