"""Opens a checkpoint without running or importing anything that it names."""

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
    """Stands in for any class or function, and only keeps what it is given."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any) -> Any:
        made = super().__new__(cls)
        made.args = args
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load(path: Path) -> Any:
    """Tensors are mapped from disk, so those that nobody reads take no memory. Other objects are left inert."""
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
        if start[8:] == b"{":
            return load_file(path)
        with legacy_checkpoint.repacked(path) as zipped:
            with zipfile.ZipFile(zipped) as archive:
                if sum(member.file_size for member in archive.infolist()) > limits.unpacked(path.stat().st_size):
                    raise ValueError(limits.TOO_DENSE)
            mmap = zipped == path  # a repacked copy is about to be deleted
            with suppress(UnpicklingError):
                return _load(zipped, mmap, _DICT_LIKE)
            return _load(zipped, mmap, re.compile(r"^(?!numpy|pathlib)"))  # some other class takes items
    except OSError:
        raise
    except Exception as error:  # a damaged pickle raises any type
        machine_failures.raise_if_one(error)
        reason = re.search(r"WeightsUnpickler error:\s*(.*)|(Trying to load unsupported GLOBAL.*)|$", str(error))
        raise InputError(
            f"{path.name} cannot be read without running code, or is damaged: "
            f"{(reason and (reason[1] or reason[2])) or error!s:.200}",
            "Copy it again. If you trust it, load it yourself and save its `state_dict()` with safetensors.",
        ) from None


def _load(path: Path, mmap: bool, dict_like: re.Pattern[str]) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_stand_in(name, dict_like), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def _stand_in(name: str, dict_like: re.Pattern[str]) -> type:
    # torch puts items only into a plain dict or list.
    plain = list if name == "collections.deque" else OrderedDict if dict_like.search(name) else None
    return type("Inert", (_Inert,), {"name": name} | ({"__new__": lambda cls, *args: plain()} if plain else {}))


def plain(value: Any) -> Any:
    """With numbers, lists and dicts in the place of inert objects, and None for those that hold nothing of the kind."""
    done: dict[int, Any] = {}  # configs point back to their parents, and a pickle can use one list any number of times

    def convert(item: Any) -> Any:
        if isinstance(item, _Inert | type):
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                return _revived(item)
            return None
        if not isinstance(item, Mapping) and type(item) not in (list, tuple):
            return item
        if id(item) not in done:
            done[id(item)] = None
            if isinstance(item, Mapping):  # a `Namespace` has its fields as attributes
                done[id(item)] = {key: convert(one) for key, one in (item or getattr(item, "__dict__", {})).items()}
            else:
                done[id(item)] = type(item)(map(convert, item))
        return done[id(item)]

    return convert(value)


def _revived(value: Any) -> Any:
    if value.name.startswith("pathlib"):
        return str(PurePosixPath(*value.args))
    if value.name.endswith("multiarray.scalar"):
        return np.frombuffer(value.args[1], value.args[0].args[0]).item()  # which refuses Python objects
    if value.name.endswith("multiarray._reconstruct"):
        _, shape, dtype, by_columns, data = value.state
        return np.frombuffer(data, dtype.args[0]).reshape(shape, order="F" if by_columns else "C").tolist()
    return None
