"""Read class names as people save them: one per line, in a table, as JSON or YAML, or as one folder per class."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.recipe.values import LABEL_SETS, GivenLabels
from pipeline.sources import class_folders
from pipeline.sources.label_forms import documents, lines, tables
from pipeline.sources.label_forms.readings import NAMES_TITLE, PHOTO, SYNSET, Readings

MAX_BYTES = 20_000_000
NONE = "none"  # `--labels none` says that placeholder names are intended

_TOO_MANY = f"it has over {limits.MAX_CLASSES:,} classes"
_COMMENT = re.compile(r"(#+|//) +[^\W\d]")  # "#" and "#tag" may be classes


def resolve(option: str | None, run_settings: Mapping[str, Any] | None = None) -> GivenLabels:
    """Return what `--labels` means: a label set's name, `NONE`, or the class names in the order of the outputs.

    A file that can be read in several ways gives each reading, and `labels.from_option` picks by the head's size.
    `run_settings` are the training run's, which decide the order of a folder of classes.
    """
    if option is None:
        return None
    if option.lower() in (*LABEL_SETS, NONE):
        return option.lower()
    path = Path(option).expanduser()
    if path.is_dir():
        return class_folders.names(path, run_settings or {})
    if not path.is_file():
        raise InputError(
            f"--labels {option} is no file or folder.", f"Give one, or a label set: {', '.join(LABEL_SETS)}."
        )
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 10**6} MB")
        return parse(path.read_text(encoding="utf-8-sig"), path.suffix.lower())
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(
            f"Cannot read the labels in {option}: {error}.",
            'Correct that, or save the names in UTF-8 as a JSON list in the order of the outputs: ["cat", "dog"].',
        ) from None


def parse(text: str, suffix: str) -> list[str] | Readings:
    """Return the class names in a file's text, or its readings if they differ, or raise `ValueError`.

    `suffix` is a hint at the format.
    """
    if max(map(text.count, "\n\r")) > 2 * limits.MAX_CLASSES or max(map(text.count, ",;\t")) > 5 * limits.MAX_CLASSES:
        raise ValueError(_TOO_MANY)
    distinct: dict[tuple[str, ...], str] = {}
    for how, names in _readings(re.sub(r"\r\n?", "\n", text).rstrip("\0\x1a"), suffix).items():
        if len(names) > limits.MAX_CLASSES:
            raise ValueError(_TOO_MANY)
        if not names or not all(name.strip() for name in names):
            raise ValueError("a class has no name" if names else "it has none")
        if any("\0" in name for name in names):
            raise ValueError("it is not text in UTF-8")
        if all(map(PHOTO.fullmatch, names)):
            raise ValueError("it names photos, and no classes")
        distinct.setdefault(tuple(name.strip(" \t\xa0") for name in names), how)
    return {how: list(names) for names, how in distinct.items()} if len(distinct) > 1 else list(*distinct)


def _readings(text: str, suffix: str) -> Readings:
    """Return the readings of the form that the text has."""
    if found := documents.read(text, suffix):
        return found
    filled = [line for line in text.split("\n") if line.strip(' ,;\t"\xa0\x1a') and not _COMMENT.match(line)]
    if not filled:
        raise ValueError("it has none")
    # Below a lone title, a comma may be part of a name, which a spreadsheet that separates by ";" does not quote.
    is_one_column = NAMES_TITLE.fullmatch(filled[0]) and '"' not in text
    if (suffix in (".csv", ".tsv") and not is_one_column) or tables.is_table(filled):
        return tables.read(tables.split(filled))
    found = lines.read([line.strip() for line in filled])
    return found | tables.read(tables.split(filled)) if len(filled) == 1 and not SYNSET.match(text) else found
