"""Read a table's file into the columns that matter, and find the photo of each row."""

import csv
import io
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from pipeline.core import separators
from pipeline.core.errors import InputError
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import layout
from pipeline.evaluation.photos.tables import columns, rows
from pipeline.evaluation.photos.tables.columns import Columns, UnrelatedTableError
from pipeline.evaluation.photos.tables.finder import Finder
from pipeline.evaluation.photos.tables.rows import Row
from pipeline.evaluation.photos.trees import Tree

_FIRST_LINES = 200  # the number of lines from which the columns' roles are inferred
_REMEDY = "Correct that. A table is UTF-8, and has a row for each photo under a header such as file_name,label."


class NoLabelTableError(InputError):
    """A table names no photos or has no labels, so a folder that holds it may be labelled in another way."""


class NotTextError(InputError):
    """A table is not text in UTF-8, so it is unknown what it is about."""


@dataclass
class Sheet:
    """A sheet holds a table's columns. Each list has an entry for each row."""

    name: str
    finder: Finder
    columns: Columns
    lines: list[int] = field(default_factory=list)
    photos: list[str] = field(default_factory=list)  # as they are written
    labels: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))  # by the column's place
    positives: list[tuple[int, ...]] = field(default_factory=list)  # empty without 0/1 columns
    splits: list[str] = field(default_factory=list)  # empty without a split column

    def files(self, chosen: Sequence[int], split: str | None) -> list[str]:
        """Return the photos of the chosen rows. Photos in the folder of `split` win over others of the same name."""
        found = [self.finder.find(self.photos[row]) for row in chosen]
        if split:
            folders = {path.rpartition("/")[0] for paths in found for path in paths}
            own = {name for name in folders if layout.find_split([layout.split_of_file(name, split) or ""], split)}
            if own and own != folders:
                # A bare name whose photo is missing from its split must not be taken for another split's photo.
                found = [
                    paths
                    if len(paths) == 1 and "/" in self.photos[row].replace("\\", "/")
                    else [path for path in paths if path.rpartition("/")[0] in own]
                    for row, paths in zip(chosen, found, strict=True)
                ]
        for row, paths in zip(chosen, found, strict=True):
            if len(paths) != 1:
                raise self._lookup_error(row, paths, missing=sum(not paths for paths in found))
        return [paths[0] for paths in found]

    def _lookup_error(self, row: int, paths: list[str], missing: int) -> InputError:
        place = f"{self.photos[row]!r:.200} in line {self.lines[row]} of {printable_path(self.name)}"
        if paths:
            return InputError(
                f"{place} could be any of {', '.join(map(printable_path, sorted(paths)[:3]))}.",
                "Write each photo's folder and suffix in the table, or give --split.",
            )
        more = f", and nor are those of {missing - 1:,} more rows" if missing > 1 else ""
        return InputError(f"The photo {place} is not there{more}.", "Correct or remove the row; no photo is skipped.")


def read(tree: Tree, name: str) -> Sheet:
    """Read the table `name` of a tree."""
    finder = Finder(tree, posixpath.dirname(name))
    with tree.open(name) as stream, reporting(name):
        if name.lower().endswith(".parquet"):
            from pipeline.evaluation.photos import parquet

            return _from_records(name, finder, enumerate(parquet.records(stream), 1))
        numbered = rows.lines(io.TextIOWrapper(stream, encoding="utf-8-sig"))
        if name.lower().endswith((".jsonl", ".ndjson")):
            return _from_records(name, finder, rows.json_records(numbered))
        return _from_text(name, finder, numbered)


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turn a fault in a table into an `InputError` that names the file."""
    try:
        yield
    except UnicodeError:
        raise NotTextError(f"Cannot read the table {printable_path(name)}: it is not text in UTF-8.", _REMEDY) from None
    except (ValueError, csv.Error, RecursionError) as error:
        kind = NoLabelTableError if isinstance(error, UnrelatedTableError) else InputError
        raise kind(f"Cannot read the table {printable_path(name)}: {error}.", _REMEDY) from None


def _from_text(name: str, finder: Finder, numbered: Iterator[tuple[int, str]]) -> Sheet:
    """Read a CSV or TSV file, with the first separator under which a column names photos."""
    first: list[tuple[int, str]] = []
    filled = quotes = 0
    for number, line in numbered:
        first.append((number, line))
        filled, quotes = filled + rows.is_filled(line), quotes + line.count('"')
        if filled >= _FIRST_LINES * (1 + 4 * (quotes % 2)):  # A quoted cell may go on in the next lines.
            break
    errors: list[UnrelatedTableError] = []
    for separator in separators.ranked(line for _, line in first):
        if errors and not any(separator in line for _, line in first):
            break
        try:
            roles = columns.identify(list(rows.delimited(first, separator)), finder)
        except UnrelatedTableError as error:
            errors.append(error)
            continue
        shortcut = roles.flags.shortcut(separator) if roles.flags else None
        return _collect(Sheet(name, finder, roles), rows.delimited(chain(first, numbered), separator, shortcut))
    raise errors[0]


def _from_records(name: str, finder: Finder, records: Iterable[tuple[int, Mapping[str, Any]]]) -> Sheet:
    """Read records as a table that has a column for each key of the first ones."""
    flat = ((number, rows.flattened(record)) for number, record in records)
    first = list(islice(flat, _FIRST_LINES))
    header = dict.fromkeys(key for _, cells in first for key in cells)
    roles = columns.identify(
        [Row(0, list(header)), *(Row(number, [cells.get(key, "") for key in header]) for number, cells in first)],
        finder,
    )

    def as_row(number: int, cells: dict[str, str]) -> Row:
        if roles.flags and (extra := cells.keys() - header.keys()):
            raise ValueError(f"line {number} has the key {min(extra):.40}, which the first {_FIRST_LINES} lines lack")
        return Row(number, [cells.get(key, "") for key in header])

    return _collect(Sheet(name, finder, roles), (as_row(number, cells) for number, cells in chain(first, flat)))


def _collect(sheet: Sheet, all_rows: Iterable[Row]) -> Sheet:
    """Add the rows below the header to an empty sheet, and return it."""
    roles = sheet.columns
    width, title = len(roles.header), roles.header[roles.photo]
    shared: dict[tuple[int, ...], tuple[int, ...]] = {}  # Equal cells share one object, which saves memory.
    for row in all_rows:
        cells = row.cells
        if row.line < roles.first_line:
            continue
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and "".join(cells[width:]).strip():
            raise ValueError(f"line {row.line} has more cells than the header, so a list may lack its quotes")
        photo = cells[roles.photo].strip()
        if not photo:
            raise ValueError(f"line {row.line} names no photo")
        if photo == title and [cell.strip() for cell in cells[:width]] == roles.header:
            continue  # the header again, where two files were joined
        sheet.lines.append(row.line)
        sheet.photos.append(photo)
        for place in roles.labels:
            sheet.labels[place].append(sys.intern(cells[place].strip()))
        if roles.flags:
            positives = roles.flags.positives(row)
            sheet.positives.append(shared.setdefault(positives, positives))
        if roles.split is not None:
            sheet.splits.append(sys.intern(cells[roles.split]))
    return sheet
