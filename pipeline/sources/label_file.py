"""Read class names as people save them: one per line, in a table, as JSON, or as one folder per class."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.recipe.values import LABEL_SETS
from pipeline.sources import class_folders

MAX_BYTES = 20_000_000
NONE = "none"  # `--labels none` says that placeholder names are intended

_TOO_MANY = f"it has over {limits.MAX_CLASSES:,} classes"
# The titles of a table's index column (which may have none) and of its name column.
_INDEX = re.compile(r"(?i)((class|label|category)[ _]?)?(index|idx|id|no\.?|number)|#|")
_NAME = re.compile(r"(?i)((class|label|category|display)[ _]?)?names?|labels?|class(es)?|categor(y|ies)")
_NUMBERED = re.compile(r"([0-9]+)(?:\s*[:,;\t]\s*|[.)]? +)(.+)")
_SYNSET_FIRST = re.compile(r"(n[0-9]{8})[\s,:;]+(.+)")


def resolve(option: str | None, run_settings: Mapping[str, Any] | None = None) -> str | list[str] | None:
    """Return what `--labels` means: a label set's name, `NONE`, or the class names in the order of the outputs.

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
            "Save them in UTF-8: a name per line, a table with the columns index and name, or a JSON list.",
        ) from None


def parse(text: str, suffix: str) -> list[str]:
    """Return the class names in a file's text, or raise `ValueError`. `suffix` is a hint at the format."""
    if max(map(text.count, "\n\r")) > 2 * limits.MAX_CLASSES or max(map(text.count, ",;\t")) > 5 * limits.MAX_CLASSES:
        raise ValueError(_TOO_MANY)
    lines = [line for line in re.split(r"\r\n?|\n", text) if line.strip(' ,;\t"\xa0\x1a')]
    if suffix == ".json" or re.match(r'\s*(\[\s*["\[{]|\{)', text):
        names = _from_json(json.loads(text, object_pairs_hook=_without_repeats))
    else:
        names = _from_table(lines) if suffix in (".csv", ".tsv") else _from_lines([line.strip() for line in lines])
    if len(names) > limits.MAX_CLASSES:
        raise ValueError(_TOO_MANY)
    if not names or not all(name.strip() for name in names):
        raise ValueError("a class has no name" if names else "it has none")
    return [name.strip(" \t\xa0\0") for name in names]


def _from_lines(lines: list[str]) -> list[str]:
    """Parse one name per line, with or without numbers, or a table if the text starts with a table's header."""
    if any(_is_header(row) for row in _cells(lines[:3]) if len(row) > 1):
        return _from_table(lines)
    lines = lines[1:] if lines and _NAME.fullmatch(lines[0].rstrip(":")) else lines
    numbered = [found for line in lines if (found := _NUMBERED.fullmatch(line))]
    # "3 wheeler" is a name, unless all lines are numbered and the numbers start at 0 or 1.
    if len(numbered) == len(lines) and min((int(found[1]) for found in numbered), default=2) < 2:
        return _in_order([(found[1], _with_synset(found[2])) for found in numbered])
    return list(map(_with_synset, lines))


def _from_table(lines: list[str]) -> list[str]:
    """Parse a table: find its column of names, and order it by the index column if there is one."""
    rows = _cells(lines)
    # Whatever stands above the header is a title.
    start = next((n for n, row in enumerate(rows[:5]) if _is_header(row)), None)
    header, rows = ([], rows) if start is None else (rows[start], rows[start + 1 :])
    if len(rows) < 2 and not header:
        return rows[0] if rows else []
    width = max(map(len, rows), default=0)
    columns = {n: [row[n] if n < len(row) else "" for row in rows] for n in range(width)}
    columns = {n: cells for n, cells in columns.items() if any(cells)}
    titles = {n: header[n] if n < len(header) else "" for n in columns}
    numbers = [n for n, cells in columns.items() if all(re.fullmatch(r"[0-9]+([.,]0+)?", cell) for cell in cells)]
    words = [n for n in columns if n not in numbers]
    titled_name = [n for n in words if "name" in titles[n].lower()]
    words = titled_name or [n for n in words if _NAME.fullmatch(titles[n])] or words
    indices = [n for n in numbers if _INDEX.fullmatch(titles[n]) or _NAME.fullmatch(titles[n])]
    if not words and any(_INDEX.fullmatch(cell) for cell in header if cell):
        raise ValueError("it has indices, and no names")
    if len(columns) == 1:
        return next(iter(columns.values()))
    if len(words) != 1 or (numbers and not indices):
        raise ValueError(
            "it is unclear which columns hold the index and the name, or a title row has no header below it"
        )
    return _in_order(list(zip(columns[indices[0]], columns[words[0]], strict=True))) if indices else columns[words[0]]


def _cells(lines: Sequence[str]) -> list[list[str]]:
    """Split lines into cells, at the separator that the most lines have outside quotes."""
    lines = [line for line in lines if not re.fullmatch(r'"?sep=."?', line.strip())]  # Excel's hint
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    counts = {mark: sum(mark in line for line in unquoted) for mark in "\t;|,"}
    # If no line has any separator, the comma wins. In any other tie, the first does.
    separator = max(counts, key=lambda mark: (counts[mark], mark == "," and not counts[mark]))
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def _is_header(row: list[str]) -> bool:
    has_title = any(_NAME.fullmatch(cell) or cell.lower() in ("index", "id") for cell in row)
    return has_title and not any(cell.isdecimal() for cell in row)


def _from_json(document: Any) -> list[str]:
    """Parse a list of names, a mapping between names and indices, or a config that contains either."""
    if isinstance(document, list):
        if document and all(isinstance(item, dict) and {"id", "name"} <= item.keys() for item in document):
            return _in_order([(item["id"], _json_name(item["name"])) for item in document])
        return list(map(_json_name, document))
    if not isinstance(document, dict):
        raise ValueError("it is neither a list nor an object")
    for key in ("id2label", "label2id", "label_names", "labels", "classes", "names", "categories"):
        if isinstance(document.get(key), list | dict):
            return _from_json(document[key])
    if all(type(index) is int for index in document.values()):
        return _in_order([(index, name) for name, index in document.items()])
    if all(key.isdecimal() for key in document):
        return _in_order([(index, _json_name(name)) for index, name in document.items()])
    raise ValueError("its keys and values are not indices, so the classes' order is unknown")


def _json_name(name: Any) -> str:
    """Return the class name that a JSON value holds."""
    if isinstance(name, list) and len(name) == 2:  # a synset and its name, as Keras has them
        return _with_synset(" ".join(map(_json_name, name)))
    if type(name) not in (str, int):
        raise ValueError(f"{name!r:.40} is not a name")
    return str(name)


def _with_synset(name: str) -> str:
    """Rewrite "n01440764 tench" as "tench (n01440764)", and leave any other name as it is."""
    return f"{found[2]} ({found[1]})" if (found := _SYNSET_FIRST.fullmatch(name)) else name


def _in_order(pairs: Sequence[tuple[Any, str]]) -> list[str]:
    """Return the names of (index, name) pairs by index. The indices must count up from 0 or 1 without a gap."""
    ordered = sorted((int(re.split("[.,]", str(index))[0]), name) for index, name in pairs)
    first = min(ordered[0][0], 1) if ordered else 0
    for place, (index, _) in enumerate(ordered, first):
        if index != place:
            raise ValueError(f"the index {index} comes twice" if index < place else f"the index {place} is missing")
    return [name for _, name in ordered]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a repeated key, which `json` would silently overwrite."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return found
