"""Split the text of a table into rows of cells, one row at a time."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

from pipeline.core import limits, separators


class Row(NamedTuple):
    """A row has the number of its line, and its cells as they are written."""

    line: int
    cells: list[str]
    positives: tuple[int, ...] | None = None  # which of the 0/1 columns hold 1, if that was found without splitting


type Shortcut = Callable[[str], tuple[list[str], tuple[int, ...]] | None]  # from a line to its cells and positives


def lines(stream: IO[str]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, and raise `ValueError` past a limit."""
    for number, line in enumerate(iter(partial(stream.readline, limits.MAX_TABLE_LINE), ""), 1):
        if len(line) == limits.MAX_TABLE_LINE or number > limits.MAX_TABLE_ROWS:
            raise ValueError(f"it has over {limits.MAX_TABLE_ROWS:,} lines, or one of over 10 MB")
        yield number, line


def is_filled(line: str) -> bool:
    """Return whether a line holds anything but separators and spaces."""
    return bool(line.lstrip(' ,;|\t"\xa0\x1a\0\r\n'))


def delimited(numbered: Iterable[tuple[int, str]], separator: str, shortcut: Shortcut | None = None) -> Iterator[Row]:
    """Yield the rows of a CSV or TSV file that are not empty."""
    numbered = iter(numbered)

    def continuation(start: int) -> Iterator[str]:
        for _, line in numbered:  # not `yield from`, which would close `numbered` along with this generator
            yield line
        raise ValueError(f"the quote that opens in line {start} is never closed")

    for number, line in numbered:
        if shortcut and (found := shortcut(line)):
            yield Row(number, *found)
        elif not is_filled(line) or (number == 1 and separators.is_hint(line)):
            continue
        elif '"' in line:
            yield Row(number, quoted_cells(chain([line], continuation(number)), separator))
        else:
            yield Row(number, line.rstrip("\r\n\x1a").split(separator))


def quoted_cells(text: Iterable[str], separator: str) -> list[str]:
    """Return the cells of the first row in these lines."""
    return next(csv.reader(text, delimiter=separator, skipinitialspace=True))


def json_records(numbered: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yield the object in each line of a JSON-lines file."""
    for number, line in numbered:
        if not is_filled(line):
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from None
        if not isinstance(record, dict):
            raise ValueError(f"line {number} is no JSON object")
        yield number, record


def flattened(record: Mapping[str, Any]) -> dict[str, str]:
    """Return a record's values as the cells of a table would hold them. A nested record's keys count as its own."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells = flattened(value) | cells
        elif isinstance(value, list):
            cells[key] = json.dumps(value, ensure_ascii=False, default=str)
        else:
            cells[key] = "" if value is None else str(value)
    return cells
