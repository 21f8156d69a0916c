"""Read a model's `predictions.csv`, and pair its photos with those of another. A table may come from anyone's repo."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.core.text import plain
from pipeline.tasks.base import Task
from pipeline.tasks.records import Answer

_MAX_WEIGHT = 1e12


class Row(NamedTuple):
    """A row describes one photo and a model's answer for it."""

    photo: str
    sha256: str
    key: str  # the synset or name of its class; several are joined by "|"
    weight: float
    answer: Answer


def read(content: bytes, task: type[Task]) -> list[Row]:
    """Return the rows of a table, one for each different photo. Raise `ValueError` if it is not a table of `task`."""
    lines = csv.reader(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=""))
    rows = {}
    try:
        header = next(lines, [])
        for line in lines:
            cells = dict(zip(header, line, strict=True))
            answer, weight = task.answer_in(cells), float(cells.get("weight", 1))
            if not (1 <= weight <= _MAX_WEIGHT and all(map(math.isfinite, (answer.confidence, *answer.scores)))):
                raise ValueError(f"line {lines.line_num} has a number that is out of range")
            rows[cells["sha256"]] = Row(cells["photo"], cells["sha256"], cells["class"], weight, answer)
    except (csv.Error, KeyError) as error:
        raise ValueError(f"line {lines.line_num} is not as hubship writes it") from error
    return list(rows.values())


def shared(first: Sequence[Row], second: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Return both rows of each photo on which the models can be compared, in the order of the hashes.

    An answer that rests on a neighbour counts only if the other model could have chosen that neighbour too.
    """
    a, b = ({row.sha256: row for row in rows} for rows in (first, second))
    common = a.keys() & b.keys()
    pairs = ((a[sha256], b[sha256]) for sha256 in sorted(common))
    return [pair for pair in pairs if all(row.answer.neighbour in common or not row.answer.neighbour for row in pair)]


def have_same_class(first: Row, second: Row) -> bool:
    """Return whether two tables file a photo under the same classes. Those of an embedding model have no names."""
    if first.answer.neighbour:
        return True
    return set(map(plain, first.key.split("|"))) == set(map(plain, second.key.split("|")))
