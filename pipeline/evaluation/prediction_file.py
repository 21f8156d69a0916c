"""A copy of the per-photo predictions at a path of the user's choice."""

import os
import shutil
from pathlib import Path

from pipeline import files
from pipeline.errors import InputError
from pipeline.records import File

COLUMNS = ["photo", "sha256", "class", "label", "top1", "top2", "top3", "top4", "top5", "probability", "precision"]


def require_writable(path: Path) -> None:
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {path.parent} is no writable folder.", "Choose another --predictions.")
    if path.exists():
        header = ",".join(COLUMNS).encode()
        with path.open("rb") as stream:
            if stream.read(len(header)) not in (header, b""):
                raise InputError(f"{path} exists, and holds something else than predictions.", "Choose another name.")


def write(path: Path, predictions: File) -> None:
    with files.replacing(path) as partial:
        shutil.copyfile(predictions.path, partial)
