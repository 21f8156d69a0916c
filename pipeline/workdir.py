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
from uuid import uuid4

from filelock import FileLock
from pydantic import ValidationError

from pipeline import housekeeping, resources
from pipeline.records import File, Record

_LIBRARIES = (
    "hubship", "datasets", "evaluate", "huggingface_hub", "matplotlib", "ncnn", "numpy", "onnx", "onnxruntime",
    "onnxscript", "pillow", "pnnx", "safetensors", "timm", "torch", "torchvision", "transformers",
)  # fmt: skip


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


def _identity(value: object) -> object:
    """What a value means for a key: a file is its content, wherever it lies."""
    if isinstance(value, File):
        return value.sha256
    if isinstance(value, Cache):
        return None
    return dict(value) if isinstance(value, Record) else str(value)


def _files(value: object) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, Record | dict):
        for field in dict(value).values():
            yield from _files(field)


class Cache:
    def __init__(self, *, refresh: bool = False) -> None:
        self.root = housekeeping.root()
        self.refresh = refresh

    @staticmethod
    def key(inputs: object) -> str:
        text = json.dumps([inputs, versions(), code_hash(), _gpu_hint()], default=_identity, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def holds(self, name: str, inputs: object, returns: type[Record]) -> bool:
        return not self.refresh and bool(_stored(self._entry(name, inputs), returns))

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
            if not self.refresh and (record := _stored(entry, returns)):
                housekeeping.touch(entry)
                return record
            if self.refresh and housekeeping.may_be_in_use(entry):
                entry = entry.with_name(uuid4().hex)  # for this run alone, so that the other keeps its files
            shutil.rmtree(entry, ignore_errors=True)
            (entry / "files").mkdir(parents=True)
            try:
                record = build(entry / "files")
                (entry / "record.json").write_text(record.model_dump_json(), encoding="utf-8")
                housekeeping.touch(entry)
            except BaseException:
                shutil.rmtree(entry, ignore_errors=True)
                raise
            return record


def _stored[R: Record](entry: Path, returns: type[R]) -> R | None:
    try:
        record = returns.model_validate_json((entry / "record.json").read_bytes())
    except FileNotFoundError, ValidationError:  # never finished, or cut short by a kill
        return None
    return record if all(file.is_unchanged() for file in _files(record)) else None
