"""Write the per-photo predictions: with the photos' names for the user, and without them for a release."""

import csv
import io
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.core import files
from pipeline.core.errors import InputError
from pipeline.core.files import File
from pipeline.core.text import escape_formula

COLUMNS = ["photo", "sha256", "class"]  # Those of the task follow.


def create(
    path: Path,
    names: Sequence[str],
    hashes: Sequence[str],
    classes: Sequence[str],
    columns: Mapping[str, Sequence[Any]],
) -> File:
    """Write a row for each photo, with its name, its hash, its class and the task's `columns`."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow([*COLUMNS, *columns])
        table.writerows(
            zip(map(escape_formula, names), hashes, map(escape_formula, classes), *columns.values(), strict=True)
        )
    return File.at(path)


def require_writable(path: Path) -> None:
    """Raise if `path` cannot be written, or if that would overwrite anything but earlier predictions."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"Cannot write {path}: {path.parent} is not a writable folder.", "Choose another --predictions."
        )
    if path.exists():
        header = ",".join(COLUMNS).encode()
        with path.open("rb") as stream:
            if stream.read(len(header)) not in (header, b""):
                raise InputError(f"{path} exists, and holds something else, not predictions.", "Choose another name.")


def write(path: Path, predictions: File) -> None:
    """Copy the predictions to `path`, whole or not at all."""
    with files.replacing(path) as partial:
        shutil.copyfile(predictions.path, partial)


def without_names(predictions: File) -> bytes:
    """Return the table with each photo's hash in place of its name, in an order that does not depend on the names."""
    with predictions.path.open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream)
    nameless = ([sha256, sha256, *answers] for _, sha256, *answers in rows)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *sorted(nameless, key=lambda row: (row[2], row))])
    return text.getvalue().encode()
