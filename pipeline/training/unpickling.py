"""Opens a checkpoint without running or importing anything that it names."""

import pickletools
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
from safetensors import SafetensorError
from safetensors.torch import load_file

from pipeline.errors import InputError

_DICT_LIKE = re.compile(r"Dict|dict|Cfg|Config|Munch|Namespace")
_MAX_DEPTH = 40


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
        zipped = start.startswith(b"PK")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else _legacy_globals(path)
        with suppress(UnpicklingError):
            return _load(path, names, zipped, _DICT_LIKE)
        return _load(path, names, zipped, re.compile(r"^(?!numpy|pathlib)"))  # some other class takes items
    except OSError:
        raise
    except (Exception, SafetensorError, zipfile.BadZipFile) as error:  # a damaged pickle raises any type
        reason = re.search(r"WeightsUnpickler error:\s*(.*)|(Trying to load unsupported GLOBAL.*)|$", str(error))
        raise InputError(
            f"{path.name} cannot be read without running code, or is damaged: "
            f"{(reason and (reason[1] or reason[2])) or error!s:.200}",
            "Copy it again. If you trust it, load it yourself and save its `state_dict()` with safetensors.",
        ) from None


def _load(path: Path, names: list[str], zipped: bool, dict_like: re.Pattern[str]) -> Any:
    with torch.serialization.safe_globals([(_stand_in(name, dict_like), name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)


def _stand_in(name: str, dict_like: re.Pattern[str]) -> type:
    # torch puts items only into a plain dict or list.
    plain = list if name == "collections.deque" else OrderedDict if dict_like.search(name) else None
    return type("Inert", (_Inert,), {"name": name} | ({"__new__": lambda cls, *args: plain()} if plain else {}))


def _legacy_globals(path: Path) -> list[str]:
    """The format before PyTorch 1.6: three small pickles, and then the object's."""
    with path.open("rb") as stream:
        found = [str(arg) for _ in range(4) for op, arg, _ in pickletools.genops(stream) if op.name == "GLOBAL"]
    return [name.replace("__builtin__", "builtins").replace(" ", ".") for name in set(found)]


def plain(value: Any, depth: int = 0) -> Any:
    """With numbers, lists and dicts in the place of inert objects, and None for those that hold nothing of the kind."""
    if depth > _MAX_DEPTH:  # configs point back to their parents
        return None
    if isinstance(value, Mapping):
        fields = value or getattr(value, "__dict__", {})
        return {key: plain(item, depth + 1) for key, item in fields.items() if key not in ("_parent", "_metadata")}
    if type(value) in (list, tuple):
        return type(value)(plain(item, depth + 1) for item in value)
    if isinstance(value, _Inert):
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            return _revived(value)
    return None if isinstance(value, _Inert | type) else value


def _revived(value: _Inert) -> Any:
    if value.name.startswith("pathlib"):
        return str(PurePosixPath(*value.args))
    if value.name.endswith("multiarray.scalar"):
        return np.frombuffer(value.args[1], value.args[0].args[0]).item()  # which refuses Python objects
    if value.name.endswith("multiarray._reconstruct"):
        _, shape, dtype, by_columns, data = value.state
        return np.frombuffer(data, dtype.args[0]).reshape(shape, order="F" if by_columns else "C").tolist()
    return None
