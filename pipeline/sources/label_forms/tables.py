"""Parse a table that has a row for each class, or a row for each training photo."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pipeline.core import separators
from pipeline.core.text import natural_key
from pipeline.sources.label_forms import lines as line_form
from pipeline.sources.label_forms.readings import NAMES_TITLE, PHOTO, SYNSET, Readings, as_index, by_each, with_synset

_INDEX_TITLE = re.compile(r"(?i)((class|label|category)[ _]?)?(index|idx|id|no\.?|num(ber)?)|#|target")
_ROW_TITLE = re.compile(r"(?i)|unnamed: [0-9]+")  # pandas' titles for its own row numbers
_PHOTO_TITLE = re.compile(r"(?i)(image|img|photo|file)s?[ _]?(name|path|id|file)?|path|fname")
_UNCLEAR = "it is unclear which columns hold the index and the name"


class _Column(NamedTuple):
    """A column has a title, which may be empty, and the cells below it."""

    place: int
    title: str
    cells: list[str]

    def __str__(self) -> str:
        return f"column {self.place + 1}" + (f" ({self.title:.40})" if self.title else "")

    def is_titled(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(self.title) for pattern in patterns)


def split(lines: Sequence[str]) -> list[list[str]]:
    """Split lines into cells, at the separator that the most lines have outside quotes."""
    lines = [line for line in lines if not separators.is_hint(line)]
    separator = separators.ranked(lines)[0]
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    cleaned = ([" ".join(cell.split()) for cell in row] for row in rows)
    return [row for row in cleaned if not all(re.fullmatch(r"(:?-{3,}:?)?", cell) for cell in row)]  # Markdown's rule


def is_table(lines: Sequence[str]) -> bool:
    """Return whether lines of plain text are a table, and not names that happen to contain a separator."""
    rows = split(lines[:50])
    if len(rows) < 2 or len(rows[-1]) < 2:
        return False
    if any(_is_header(row) or _is_pandas_header(row) for row in rows[:3]):
        return True
    numbers = sum(as_index(cell) is not None for cell in rows[-1])
    has_photos = any(map(PHOTO.fullmatch, rows[-1]))
    return len(set(map(len, rows))) == 1 and (numbers > 1 or has_photos or lines[-1].strip().count("\t") > 1)


def read(rows: list[list[str]]) -> Readings:
    """Return the readings of a table, which may have a title and a header."""
    filled = sorted({n for row in rows for n, cell in enumerate(row) if cell})
    if not filled:
        raise ValueError("it has none")
    if len(filled) == 1:
        cells = [row[filled[0]] for row in rows]
        if _INDEX_TITLE.fullmatch(cells[0]) and all(as_index(cell) is not None for cell in cells[1:]):
            raise ValueError("it has indices, and no names")
        return line_form.read(cells)
    if len(rows) < 2:
        return {"as a row of names": [cell for row in rows for cell in row[filled[0] : filled[-1] + 1]]}
    if len(rows) == 2 and sorted(_are_numbers(row) for row in rows) == [False, True] and len(rows[0]) == len(rows[1]):
        return with_header([], list(map(list, zip(*rows, strict=True))))
    start = _first_data_row(rows)
    header = rows[start - 1] if start and any(rows[start - 1][1:]) else []
    return with_header([""] * len(header) if _is_pandas_header(header) else header, rows[start:])


def with_header(header: list[str], rows: list[list[str]]) -> Readings:
    """Return the readings of rows: one for each column that may hold the names, in each order that may be meant."""
    width = max(map(len, rows), default=0)
    if width > 1000:
        raise ValueError(_UNCLEAR)
    if any(header) and any(any(row[len(header) :]) for row in rows):
        raise ValueError("a row has more cells than the header, so a name with a separator may lack its quotes")
    columns = [
        _Column(n, header[n] if n < len(header) else "", [row[n] if n < len(row) else "" for row in rows])
        for n in range(width)
    ]
    columns = [column for column in columns if any(column.cells)]
    photos = [c for c in columns if c.is_titled(_PHOTO_TITLE) or all(map(PHOTO.fullmatch, c.cells))]
    columns = [column for column in columns if column not in photos]
    named = _columns_of_names(columns)
    numbers = [column for column in columns if column not in named and _are_numbers(column.cells)]
    if len(named) > 1 and not numbers and not any(header):
        raise ValueError(_UNCLEAR)
    synsets = next((c.cells for c in columns if c not in named and all(map(SYNSET.fullmatch, c.cells))), None)
    readings: Readings = {}
    for column in named:
        names = [" ".join(pair) for pair in zip(synsets, column.cells, strict=True)] if synsets else column.cells
        names = list(map(with_synset, names))
        if photos:
            found = _of_photos(names, numbers)
        elif 2 * len(set(names)) <= len(names) and not (numbers and column.title.lower() == "name"):
            found = _of_either(names, numbers)
        else:
            found = _of_classes(names, numbers)
        readings |= {f"from {column}, {how}": ordered for how, ordered in found.items()}
    return readings


def _columns_of_names(columns: list[_Column]) -> list[_Column]:
    """Return the columns that are likeliest to hold the names, by their titles and their contents."""
    words = [column for column in columns if not _are_numbers(column.cells)]
    for column in words if len(words) > 1 else ():
        odd = [cell for cell in column.cells if as_index(cell) is None]
        if column.is_titled(_INDEX_TITLE) and 2 * len(odd) <= len(column.cells):
            raise ValueError(f"{odd[0]!r:.40} in {column} is no index")
    words = [column for column in words if not all(map(SYNSET.fullmatch, column.cells))] or words
    words = [column for column in words if not column.is_titled(_INDEX_TITLE)] or words
    found = [column for column in words if "name" in column.title.lower() and not column.is_titled(_ROW_TITLE)]
    found = found or [
        column for column in columns if "name" in column.title.lower() and not column.is_titled(_ROW_TITLE)
    ]
    found = found or [column for column in words if column.is_titled(NAMES_TITLE)] or words
    if not found and len(columns) == 2 and any(column.is_titled(_INDEX_TITLE, _ROW_TITLE) for column in columns):
        found = [column for column in columns if column.is_titled(NAMES_TITLE)]  # the names are numbers too
    if not found:
        raise ValueError("it has indices, and no names")
    return found


def _of_classes(names: list[str], numbers: list[_Column]) -> Readings:
    """Return the readings of a table with a row for each class."""
    as_listed = {"in the order of the rows": names}
    if not numbers:
        return as_listed
    if titled := [column for column in numbers if column.is_titled(_INDEX_TITLE, NAMES_TITLE)]:
        return _by_columns(titled, names)
    if all(column.title and not column.is_titled(_ROW_TITLE) for column in numbers):
        with suppress(ValueError):
            # Under an unknown title, numbers from 1 may as well be counts or ranks.
            from_zero = any(as_index(cell) == 0 for column in numbers for cell in column.cells)
            return _by_columns(numbers, names) | ({} if from_zero else as_listed)
        raise ValueError(_UNCLEAR)
    return _by_columns(numbers, names)


def _of_photos(labels: list[str], numbers: list[_Column]) -> Readings:
    """Return the readings of a table with a row for each photo, whose order says nothing about that of the classes."""
    names, indices = list(dict.fromkeys(labels)), []
    for column in numbers:
        index_of = dict(zip(labels, column.cells, strict=True))
        follows_the_label = all(index_of[label] == cell for label, cell in zip(labels, column.cells, strict=True))
        if follows_the_label and not column.is_titled(_ROW_TITLE):
            indices.append(column._replace(cells=list(index_of.values())))
        elif column.is_titled(NAMES_TITLE) or re.match(r"(?i)class|label|category|target", column.title):
            raise ValueError(f"{column} gives one name several indices")
    if titled := [column for column in indices if column.is_titled(_INDEX_TITLE, NAMES_TITLE)]:
        return _by_columns(titled, names)
    with suppress(ValueError):
        if indices:
            return _by_columns(indices, names)
    return {
        "with its distinct labels sorted by character": sorted(names),
        "with its distinct labels sorted whatever their case": sorted(names, key=str.lower),
        "with its distinct labels sorted with numbers by value": sorted(names, key=natural_key),
    }


def _of_either(names: list[str], numbers: list[_Column]) -> Readings:
    """Return the readings of a table whose names repeat so often that its rows are probably photos."""
    with suppress(ValueError):
        if numbers:
            return _of_photos(names, numbers) | {f"row by row, {k}": v for k, v in _of_classes(names, numbers).items()}
    return _of_photos(names, numbers)


def _by_columns(columns: list[_Column], names: list[str]) -> Readings:
    return by_each({f"in the order of {column}": column.cells for column in columns}, names)


def _first_data_row(rows: list[list[str]]) -> int:
    """Return the number of rows that the title and the header take."""
    for n, row in enumerate(rows[:5]):
        if _is_header(row) or _is_pandas_header(row):
            return n + 1
        # Whatever its words, a header ends where the numbers or the photos begin.
        if any(row[1:]) and any(as_index(cell) is not None or PHOTO.fullmatch(cell) for cell in row):
            return n
    return 0


def _is_header(row: list[str]) -> bool:
    titles = (NAMES_TITLE, _INDEX_TITLE, _PHOTO_TITLE)
    has_title = any(title.fullmatch(cell) for cell in row for title in titles)
    return has_title and any(row[1:]) and not any(as_index(cell) is not None or PHOTO.fullmatch(cell) for cell in row)


def _is_pandas_header(row: list[str]) -> bool:
    """Return whether a row is what pandas writes above columns that have no names."""
    return len(row) > 1 and row == ["", *map(str, range(len(row) - 1))]


def _are_numbers(cells: list[str]) -> bool:
    return all(as_index(cell) is not None for cell in cells)
