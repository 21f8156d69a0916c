"""Read the columns of a table that has one for each label, in which 1 says that the photo has that label."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from pipeline.evaluation.photos.tables import rows
from pipeline.evaluation.photos.tables.rows import Row

_VALUES = {
    "1": re.compile(r"(?i)\+?1([.,]0+)?(e\+?0+)?|true|yes|y|x"),
    "0": re.compile(r"(?i)0([.,]0+)?(e\+?0+)?|false|no|n"),
    "-1": re.compile(r"[-\N{MINUS SIGN}]1([.,]0+)?"),
    "": re.compile(""),
}


@lru_cache(maxsize=1024)
def value(cell: str) -> str | None:
    """Return "1", "0", "-1" or "" for a cell that can stand in such a column, and None for any other."""
    return next((meaning for meaning, pattern in _VALUES.items() if pattern.fullmatch(cell.strip())), None)


class Flags:
    """This reads the 0/1 columns at `places`. The first rows show how the table spells the two values."""

    def __init__(self, places: Sequence[int], header: Sequence[str], first: Sequence[Row]) -> None:
        self.places, self.titles = places, tuple(header[place] for place in places)
        self._width = len(header)
        spellings = Counter(row.cells[place] for row in first for place in places if place < len(row.cells))
        self._usual = {value(cell): cell for cell, _ in reversed(spellings.most_common())}
        # Beside zeros, -1 and an empty cell mean that the label is uncertain or unknown, and not that it is absent.
        self._absent = next((meaning for meaning in ("0", "-1") if meaning in self._usual), "")

    def positives(self, row: Row) -> tuple[int, ...]:
        """Return which of the columns hold 1 in a row, which must be as wide as the header."""
        if row.positives is not None:
            return row.positives
        cells, usual = row.cells, self._usual.get(self._absent)
        found = [
            n for n, place in enumerate(self.places) if cells[place] != usual and value(cells[place]) != self._absent
        ]
        for n in found:
            if value(cell := cells[self.places[n]]) != "1":
                raise ValueError(
                    f"line {row.line} has {cell.strip()!r:.40} in the column {self.titles[n]:.40}, "
                    f"where the other rows have 1 or {self._absent or 'nothing'}"
                )
        return tuple(found)

    def shortcut(self, separator: str) -> rows.Shortcut | None:
        """Return a function that finds a line's positives without splitting it into all its cells.

        For a thousand columns that is over ten times as quick. The function returns None for a line that is unusual in
        any way. There is none if the columns are not side by side.
        """
        zero, one, count = self._usual.get(self._absent), self._usual.get("1"), len(self.places)
        if not zero or not one or self.places[-1] - self.places[0] + 1 != count or separator in zero + one:
            return None
        before, after = self.places[0], self._width - self.places[-1] - 1
        zeros, unread = separator.join([zero] * count), [zero] * count

        def read(line: str) -> tuple[list[str], tuple[int, ...]] | None:
            *start, rest = line.rstrip("\r\n").split(separator, before)
            block, *end = rest.rsplit(separator, after)
            if block.replace(one, zero) != zeros or len(end) != after:
                return None
            others = start + end
            if '"' in line:
                others = rows.quoted_cells([separator.join(others)], separator)
                if len(others) != before + after or line.count('"') % 2:
                    return None
            found, column, position = [], 0, 0
            while (hit := block.find(one, position)) >= 0:
                column += block.count(separator, position, hit)
                found.append(column)
                position = hit + len(one)
            return others[:before] + unread + others[before:], tuple(found)

        return read
