"""The cache: one folder per step and key, valid once its record is written."""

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
from typing import Any
from uuid import uuid4

from filelock import FileLock

from pipeline.core import housekeeping, resources
from pipeline.core.files import File
from pipeline.core.records import Location, Record

_LIBRARIES = (
    "hubship", "datasets", "evaluate", "h5py", "huggingface_hub", "jinja2", "matplotlib", "ncnn", "numpy", "onnx",
    "onnx-ir", "onnxruntime", "onnxscript", "pillow", "pnnx", "protobuf", "pyarrow", "pydantic", "pyyaml",
    "safetensors", "timm", "torch", "torchvision", "transformers",
)  # fmt: skip
_PLACE_FIELDS = ("path", "folder", "dataset")  # those in which a record can repeat where its inputs were


@cache
def versions() -> dict[str, str]:
    """The versions that can change a release's bytes, read without importing anything."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # a job that only pushes has few of them
            found[name] = version(name)
    return found


@cache
def code_hash() -> str:
    # Installs from git share a version number, so the code itself is part of every key.
    digest = hashlib.sha256()
    for path in sorted(resources.PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _gpu_hint() -> list[object]:
    # What `--device auto` depends on, as far as that shows without torch: a CPU's result must not stand in for a GPU's.
    return [bool(shutil.which("nvidia-smi")), os.environ.get("CUDA_VISIBLE_DEVICES")]


def _by_content(inputs: object) -> tuple[str, list[str]]:
    """Return what the inputs are, as JSON in which a file is its hash, and in a fixed order where they are."""
    places: list[str] = []

    def encode(value: object) -> object:
        if isinstance(value, File):
            places.append(str(value.path))
            return value.sha256
        if isinstance(value, Path | Location):
            places.append(str(value) if isinstance(value, Path) else value.name)
            return None
        if isinstance(value, Cache):
            return None
        return value.for_key() if isinstance(value, Record) else str(value)

    return json.dumps(inputs, default=encode, sort_keys=True), places


def _files(value: object) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, Record | dict):
        for field in dict(value).values():
            yield from _files(field)
    elif isinstance(value, list):
        for item in value:
            yield from _files(item)


class Cache:
    def __init__(self, *, refresh: bool = False) -> None:
        self.root = housekeeping.root()
        self.refresh = refresh

    @staticmethod
    def key(inputs: object) -> str:
        text = json.dumps([_by_content(inputs)[0], versions(), code_hash(), _gpu_hint()])
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def holds(self, name: str, inputs: object, returns: type[Record]) -> bool:
        return not self.refresh and bool(_stored(self._entry(name, inputs), returns, inputs))

    def forget(self, name: str, inputs: object) -> None:
        """Make the next `step` with these inputs build again."""
        (self._entry(name, inputs) / "record.json").unlink(missing_ok=True)

    def _entry(self, name: str, inputs: object) -> Path:
        return self.root / "steps" / name / self.key(inputs)

    def step[R: Record](self, name: str, inputs: object, returns: type[R], build: Callable[[Path], R]) -> R:
        """Return the record that `build(empty_folder)` gives, or gave before for the same inputs."""
        entry = self._entry(name, inputs)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not self.refresh and (record := _stored(entry, returns, inputs)):
                housekeeping.touch(entry)
                return record
            if self.refresh and housekeeping.may_be_in_use(entry):
                entry = entry.with_name(uuid4().hex)  # for this run alone, so that the other keeps its files
            shutil.rmtree(entry, ignore_errors=True)
            (entry / "files").mkdir(parents=True)
            try:
                record = build(entry / "files")
                stored = {"places": _by_content(inputs)[1], "record": record.model_dump_json()}
                (entry / "record.json").write_text(json.dumps(stored), encoding="ascii")
                housekeeping.touch(entry)
            except BaseException:
                shutil.rmtree(entry, ignore_errors=True)
                raise
            return record


def _stored[R: Record](entry: Path, returns: type[R], inputs: object) -> R | None:
    """Return the entry's record if its files are intact. Where it points at the inputs, it follows them."""
    try:
        stored = json.loads((entry / "record.json").read_bytes())
    except FileNotFoundError, ValueError:  # never finished, or cut short by a kill
        return None
    moved = dict(zip(stored["places"], _by_content(inputs)[1], strict=True))

    def follow(fields: dict[str, Any]) -> dict[str, Any]:
        named = (name for name in _PLACE_FIELDS if isinstance(fields.get(name), str) and fields[name] in moved)
        return fields | {name: moved[fields[name]] for name in named}

    record = returns.model_validate(json.loads(stored["record"], object_hook=follow))
    just_hashed = {(file.path, file.sha256) for file in _files(inputs)}
    intact = all((file.path, file.sha256) in just_hashed or file.is_unchanged() for file in _files(record))
    return record if intact else None
