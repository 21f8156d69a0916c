"""Open a checkpoint without running or importing anything that it names."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from pipeline.core import limits, machine_failures
from pipeline.core.errors import InputError
from pipeline.formats import legacy_checkpoint

_DICT_LIKE = re.compile(r"Dict|dict|Cfg|Config|Munch|Namespace")


class _Inert:
    """This stands in for any class or function that a pickle names, and only stores its arguments and state."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any) -> Any:
        instance = super().__new__(cls)
        instance.args = args
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load(path: Path) -> Any:
    """Return a checkpoint's content, with inert stand-ins for the objects that torch does not consider safe.

    Tensors are memory-mapped where the format allows, so those that nobody reads take no memory.
    """
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
        if start[8:] == b"{":  # safetensors: the header's length, then JSON
            return load_file(path)
        with legacy_checkpoint.repacked(path) as zipped:
            with zipfile.ZipFile(zipped) as archive:
                if sum(member.file_size for member in archive.infolist()) > limits.max_unpacked_bytes(
                    path.stat().st_size
                ):
                    raise ValueError(limits.TOO_DENSE)
            mmap = zipped == path  # a repacked copy is about to be deleted
            with suppress(UnpicklingError):
                return _load(zipped, mmap, _DICT_LIKE)
            return _load(zipped, mmap, re.compile(r"^(?!numpy|pathlib)"))  # another class holds items too
    except OSError:
        raise
    except Exception as error:  # a damaged pickle raises any type
        machine_failures.raise_if_machine_failure(error)
        found = re.search(r"WeightsUnpickler error:\s*(.*)|(Trying to load unsupported GLOBAL.*)", str(error))
        reason = (found[1] or found[2]) if found else None
        raise InputError(
            f"{path.name} cannot be read without running code, or is damaged: {reason or error!s:.200}",
            "Copy it again. If you trust it, load it yourself and save its `state_dict()` with safetensors.",
        ) from None


def _load(path: Path, mmap: bool, dict_like: re.Pattern[str]) -> Any:
    """Load a zip checkpoint with a stand-in for each unsafe global. Those that match `dict_like` become dicts."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_stand_in(name, dict_like), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def _stand_in(name: str, dict_like: re.Pattern[str]) -> type:
    """Return a harmless class to unpickle in place of the global `name`."""
    if name != "collections.deque" and not dict_like.search(name):
        return type("Inert", (_Inert,), {"name": name})
    # torch's restricted loader adds items only to a plain dict or list, so a container's stand-in must build one.
    container = list if name == "collections.deque" else OrderedDict
    return type("Inert", (_Inert,), {"name": name, "__new__": lambda cls, *args: container()})


def plain(value: Any) -> Any:
    """Return `value` with its inert objects replaced by numbers, strings, lists and dicts, or else by None."""
    done: dict[int, Any] = {}  # configs refer back to their parents, and a pickle can reuse a list any number of times

    def convert(item: Any) -> Any:
        if isinstance(item, _Inert | type):
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                return _rebuild(item)
            return None
        if not isinstance(item, Mapping) and type(item) not in (list, tuple):
            return item
        if id(item) not in done:
            done[id(item)] = None
            if isinstance(item, Mapping):  # a `Namespace` has its fields as attributes
                done[id(item)] = {key: convert(v) for key, v in (item or getattr(item, "__dict__", {})).items()}
            else:
                done[id(item)] = type(item)(map(convert, item))
        return done[id(item)]

    return convert(value)


def _rebuild(value: Any) -> Any:
    """Return the plain value of an inert path, NumPy scalar or NumPy array, and None for any other object."""
    if value.name.startswith("pathlib"):
        return str(PurePosixPath(*value.args))
    if value.name.endswith("multiarray.scalar"):
        return np.frombuffer(value.args[1], value.args[0].args[0]).item()  # this refuses dtype=object
    if value.name.endswith("multiarray._reconstruct"):
        _, shape, dtype, is_fortran, data = value.state
        return np.frombuffer(data, dtype.args[0]).reshape(shape, order="F" if is_fortran else "C").tolist()
    return None
