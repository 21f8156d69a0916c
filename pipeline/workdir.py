"""The cache: one folder per step and key, valid once its record is written."""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import ValidationError

from pipeline import resources
from pipeline.progress import log
from pipeline.records import File, Record

R = TypeVar("R", bound=Record)

_LIBRARIES = (
    "hubship", "datasets", "evaluate", "huggingface_hub", "matplotlib", "numpy", "pillow",
    "safetensors", "timm", "torch", "torchvision", "transformers",
)  # fmt: skip


@cache
def versions() -> dict[str, str]:
    """The versions that can change a release's bytes, read without importing anything."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@cache
def _code_hash() -> str:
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
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hubship"
        self.root = Path(os.environ.get("PIPELINE_CACHE") or default).expanduser().resolve()
        self.refresh = refresh

    @staticmethod
    def key(inputs: object) -> str:
        text = json.dumps([inputs, versions(), _code_hash(), _gpu_hint()], default=_identity, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def step(self, name: str, inputs: object, returns: type[R], build: Callable[[Path], R]) -> R:
        """Return the record that `build(empty_folder)` gives, or gave before for the same inputs."""
        entry = self.root / name / self.key(inputs)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not self.refresh and (record := _stored(entry, returns)):
                log.info("%s: cached", name)
                return record
            shutil.rmtree(entry, ignore_errors=True)
            (entry / "files").mkdir(parents=True)
            try:
                record = build(entry / "files")
                (entry / "record.json").write_text(record.model_dump_json(), encoding="utf-8")
            except BaseException:
                shutil.rmtree(entry, ignore_errors=True)
                raise
            return record


def _stored(entry: Path, returns: type[R]) -> R | None:
    try:
        record = returns.model_validate_json((entry / "record.json").read_bytes())
    except (FileNotFoundError, ValidationError):  # never finished, or cut short by a kill
        return None
    return record if all(file.is_unchanged() for file in _files(record)) else None
