"""Understand the cells of a label column, each of which holds one label or a list."""

import ast
import json
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from pipeline.evaluation.photos.layout import SYNSET
from pipeline.evaluation.photos.records import Label, Reading, parse_labels

type Lists = Mapping[str, Sequence[str]]  # the labels in each distinct cell

_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
# A whole number as pandas, NumPy and spreadsheets write it.
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,9}([.,]0+|([.,][0-9]+)?[eE]\+0?[0-8])")
_MAX_NAMES = 25_000  # more than ImageNet-22k has classes


def readings(title: str, cells: Sequence[str]) -> list[Reading]:
    """Return the ways to read the column with this title, the likeliest first."""
    distinct = set(cells)
    filled = distinct - {""}

    def reading(lists: Lists, *, allows_none: bool = True) -> Reading:
        labels = parse_labels(chain.from_iterable(lists.values()))
        found = {cell: tuple(dict.fromkeys(map(labels.__getitem__, parts))) for cell, parts in lists.items()}
        return from_lists(title, list(map(found.__getitem__, cells)), allows_none=allows_none)

    if written := _written_lists(distinct):
        return [reading(written)]
    if all(map(_number, filled)):
        whole = {cell: [_number(cell)] if cell else [] for cell in distinct}
    else:
        whole = {cell: [cell] if cell else [] for cell in distinct}
        if mark := next((mark for mark in "|;, " if any(mark in cell for cell in filled)), None):
            parts = {cell: _split(cell, mark) for cell in distinct}
            if len(filled) > _MAX_NAMES or any(len(SYNSET.findall(cell)) > 1 for cell in filled):
                return [reading(parts)]
            both = [reading(parts), reading(whole, allows_none=False)]
            return both if mark in "|;" or title.lower() == "tags" or _look_like_lists(parts) else both[::-1]
    if "" not in distinct:
        return [reading(whole)]
    # Beside single labels, an empty cell is more likely a label that is missing, unless the title speaks of several.
    both = [reading(whole), reading(whole, allows_none=False)]
    return both if title.lower().endswith(("labels", "tags", "classes")) else both[::-1]


def from_lists(
    source: str, lists: Sequence[tuple[Label, ...]], class_names: tuple[str, ...] = (), *, allows_none: bool = True
) -> Reading:
    """Return the reading in which the photos have these labels. It is single-label if each has exactly one.

    Without `allows_none`, a photo without any gets the empty label, which is refused when the photos are chosen.
    """
    is_single = all(len(labels) == 1 or not (labels or allows_none) for labels in lists)
    entries = tuple(labels[0] if labels else "" for labels in lists) if is_single else tuple(lists)
    return Reading.model_construct(source=source, labels=entries, class_names=class_names)  # Validating would copy.


def are_multi_hot(lists: Collection[Sequence[object]]) -> bool:
    """Return whether lists have a 0 or a 1 for every class, and so are no lists of the classes 0 and 1."""
    lengths = set(map(len, lists))
    return len(lengths) == 1 and lengths.pop() > 1 and all(value in (0, 1) for values in lists for value in values)


def _split(cell: str, mark: str) -> list[str]:
    """Return the labels between the marks in a cell. Equal labels share one object, which saves memory."""
    return list(map(sys.intern, filter(None, map(str.strip, cell.split(mark)))))


def _number(text: str) -> str:
    """Return the digits of a whole number or of a truth value, or else an empty text."""
    if text.removeprefix("-").isdecimal():
        return text
    if _WHOLE_NUMBER.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return {"false": "0", "true": "1"}.get(text.lower(), "")


def _written_lists(cells: set[str]) -> Lists | None:
    """Return the labels in each cell if the column holds lists as JSON, Python or NumPy writes them."""
    bracketed = {cell for cell in cells if _BRACKETED.fullmatch(cell)}
    if not bracketed or (
        cells - bracketed - {""} and not any(re.match(r"""\[(["'\]]|[0-9])""", cell) for cell in bracketed)
    ):
        return None
    lists = {cell: _items(cell[1:-1]) if cell in bracketed else [cell] if cell else [] for cell in cells}
    if are_multi_hot([[int(item) if item in ("0", "1") else item for item in items] for items in lists.values()]):
        return {cell: [str(n) for n, item in enumerate(items) if item == "1"] for cell, items in lists.items()}
    return lists


def _items(text: str) -> list[str]:
    """Return the items between the brackets of a list."""
    if text.lstrip().startswith(('"', "'", "np.str_")):
        return list(map(_unquoted, _QUOTED.findall(text)))
    numbers = [_number(item.removesuffix(".")) for item in text.replace(",", " ").split()]
    return numbers if all(numbers) else [item.strip() for item in text.split(",") if item.strip()]


def _unquoted(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        return str(json.loads(literal) if literal.startswith('"') else ast.literal_eval(literal))
    except SyntaxError, ValueError:
        raise ValueError(f"the label {literal:.40} has a backslash that escapes nothing") from None


def _look_like_lists(lists: Lists) -> bool:
    """Return whether cells with commas or spaces are lists rather than names, as far as the column itself tells."""
    parts = {part for found in lists.values() for part in found}
    if all(map(str.isdecimal, parts)) or len(parts) < len(lists):  # Lists combine few words in many ways.
        return True
    several = [found for found in lists.values() if len(found) > 1]
    return 2 * sum(any(part in lists for part in found) for found in several) > len(several)
