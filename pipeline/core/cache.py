"""Caches the result of each step in one folder per step and key. An entry is valid once its record is written."""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

from filelock import FileLock

from pipeline.core import housekeeping, resources
from pipeline.core.files import File
from pipeline.core.records import Location, Record

_LIBRARIES = (
    "hubship", "datasets", "evaluate", "h5py", "huggingface_hub", "jinja2", "markdown-it-py", "matplotlib", "ncnn",
    "numpy", "onnx", "onnx-ir", "onnxruntime", "onnxscript", "peft", "pillow", "pnnx", "protobuf", "pyarrow",
    "pydantic", "pyyaml", "safetensors", "scikit-learn", "scipy", "timm", "torch", "torchvision", "transformers",
)  # fmt: skip
_LOCATION_FIELDS = ("path", "folder", "dataset")  # the fields in which a record may repeat an input's location


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can change a release's bytes, without importing any."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # a job that only pushes has few of them
            found[name] = version(name)
    return found


@cache
def code_hash() -> str:
    """Return a hash of hubship's source code. It is part of every key, because installs from git share a version."""
    paths = (path for pattern in ("*.py", "*.mjs", "package-lock.json") for path in resources.PACKAGE.rglob(pattern))
    scripts = resources.MODEL_CARDS.rglob("*.js.j2")  # The card's JavaScript is run and scored.
    source = b"".join(path.read_bytes() for path in (*sorted(paths), *sorted(scripts)))
    return hashlib.sha256(source).hexdigest()


def _gpu_hint() -> list[object]:
    """Return what decides `--device auto`, as far as that shows without importing torch.

    It is part of every key, so that a result from the CPU never stands in for one from a GPU.
    """
    return [bool(shutil.which("nvidia-smi")), os.environ.get("CUDA_VISIBLE_DEVICES")]


def _encode_inputs(inputs: object) -> tuple[str, list[str]]:
    """Return the inputs as JSON that does not depend on where they are, and their locations in a fixed order.

    In the JSON a `File` is its hash, and a path or a `Location` is null.
    """
    locations: list[str] = []

    def encode(value: object) -> object:
        if isinstance(value, File):
            locations.append(str(value.path))
            return value.sha256
        if isinstance(value, Path | Location):
            locations.append(str(value) if isinstance(value, Path) else value.name)
            return None
        if isinstance(value, Cache):
            return None
        return value.for_key() if isinstance(value, Record) else str(value)

    return json.dumps(inputs, default=encode, sort_keys=True), locations


def _files_in(value: object) -> Iterator[File]:
    """Yield every `File` in nested records, dicts and lists."""
    if isinstance(value, File):
        yield value
    elif isinstance(value, Record | dict):
        yield from _files_in(list(dict(value).values()))
    elif isinstance(value, list):
        for item in value:
            yield from _files_in(item)


class Cache:
    """A `Cache` stores the results of steps on disk. With `refresh`, it builds every step again, once."""

    def __init__(self, *, refresh: bool = False) -> None:
        self.root = housekeeping.root()
        self.refresh = refresh
        self._refreshed: dict[tuple[Path, tuple[str, ...]], Any] = {}  # by entry, and by where its inputs were

    @staticmethod
    def key(inputs: object) -> str:
        """Return the key for these inputs. It also covers hubship's code, the libraries' versions and the GPU."""
        text = json.dumps([_encode_inputs(inputs)[0], versions(), code_hash(), _gpu_hint()])
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def holds(self, name: str, inputs: object, returns: type[Record]) -> bool:
        """Return whether `step` would return a stored record for these inputs instead of building one."""
        return not self.refresh and bool(_load_record(self._entry(name, inputs), returns, inputs))

    def forget(self, name: str, inputs: object) -> None:
        """Make the next `step` with these inputs build again."""
        self._refreshed.clear()
        (self._entry(name, inputs) / "record.json").unlink(missing_ok=True)

    def _entry(self, name: str, inputs: object) -> Path:
        return self.root / "steps" / name / self.key(inputs)

    def step[R: Record](self, name: str, inputs: object, returns: type[R], build: Callable[[Path], R]) -> R:
        """Return the stored record for these inputs, or else call `build` with an empty folder and store its record."""
        entry = self._entry(name, inputs)
        if not self.refresh:
            return self._load_or_build(entry, inputs, returns, build)
        if (key := (entry, tuple(_encode_inputs(inputs)[1]))) not in self._refreshed:
            self._refreshed[key] = self._load_or_build(entry, inputs, returns, build)
        return cast("R", self._refreshed[key])

    def _load_or_build[R: Record](self, entry: Path, inputs: object, returns: type[R], build: Callable[[Path], R]) -> R:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not self.refresh and (record := _load_record(entry, returns, inputs)):
                housekeeping.touch(entry)
                return record
            if self.refresh and housekeeping.may_be_in_use(entry):
                entry = entry.with_name(uuid4().hex)  # a private entry, so that the other run keeps its files
            shutil.rmtree(entry, ignore_errors=True)
            (entry / "files").mkdir(parents=True)
            try:
                record = build(entry / "files")
                stored = {"places": _encode_inputs(inputs)[1], "record": record.model_dump_json()}
                (entry / "record.json").write_text(json.dumps(stored), encoding="ascii")
                housekeeping.touch(entry)
            except BaseException:
                shutil.rmtree(entry, ignore_errors=True)
                raise
            return record


def _load_record[R: Record](entry: Path, returns: type[R], inputs: object) -> R | None:
    """Return the entry's record, or None if it has none or one of its files has changed.

    If the inputs have moved since the record was stored, its references to them are updated.
    """
    try:
        stored = json.loads((entry / "record.json").read_bytes())
    except FileNotFoundError, ValueError:  # the step never finished, or was killed while it wrote the record
        return None
    moved = dict(zip(stored["places"], _encode_inputs(inputs)[1], strict=True))

    def relocate(fields: dict[str, Any]) -> dict[str, Any]:
        stale = (name for name in _LOCATION_FIELDS if isinstance(fields.get(name), str) and fields[name] in moved)
        return fields | {name: moved[fields[name]] for name in stale}

    record = returns.model_validate(json.loads(stored["record"], object_hook=relocate))
    just_hashed = {(file.path, file.sha256) for file in _files_in(inputs)}
    intact = all((file.path, file.sha256) in just_hashed or file.is_unchanged() for file in _files_in(record))
    return record if intact else None
