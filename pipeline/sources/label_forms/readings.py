"""Define a reading of a label file, and the rules about indices and titles that all forms share."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

# Each way to read a file, in words that follow "read", with the names that it gives in the order of the outputs.
type Readings = dict[str, list[str]]

SYNSET = re.compile(r"n[0-9]{8}")
PHOTO = re.compile(r"(?i).+\.(jpe?g|png|bmp|gif|tiff?|webp|ppm|dcm)")
# What a list or a column of names is usually titled.
NAMES_TITLE = re.compile(r"(?i)((class|label|category|display)[ _]?)?names?|labels?|class(es)?|categor(y|ies)")

_INDEX = re.compile(r"([0-9]{1,18})([.,]0+)?")  # a spreadsheet may add decimals
_SYNSET_FIRST = re.compile(r"(n[0-9]{8})[\s,:;]+(.+)")


def as_index(cell: object) -> int | None:
    """Return the whole number that a cell or a key holds, or None."""
    return int(found[1]) if isinstance(cell, str | int | float) and (found := _INDEX.fullmatch(str(cell))) else None


def in_order(indices: Sequence[object], names: Sequence[str]) -> list[str]:
    """Return the names by index, or raise `ValueError` unless the indices count up from 0 or 1 without a gap."""
    numbers = [index for index in map(as_index, indices) if index is not None]
    if len(numbers) < len(indices):
        raise ValueError("its keys and values are not indices, so the classes' order is unknown")
    ordered = sorted(zip(numbers, names, strict=True))
    first = min(ordered[0][0], 1) if ordered else 0
    for place, (index, _) in enumerate(ordered, first):
        if index != place:
            raise ValueError(f"the index {index} comes twice" if index < place else f"the index {place} is missing")
    return [name for _, name in ordered]


def possible(attempts: Mapping[str, Callable[[], list[str]]]) -> Readings:
    """Return the readings that succeed, or raise the first `ValueError` if none does."""
    found, errors = {}, []
    for how, attempt in attempts.items():
        try:
            found[how] = attempt()
        except ValueError as error:
            errors.append(error)
    if errors and not found:
        raise errors[0]
    return found


def by_each(orders: Mapping[str, Sequence[object]], names: Sequence[str]) -> Readings:
    """Return the names in each of these orders whose indices are complete."""
    return possible({how: partial(in_order, indices, names) for how, indices in orders.items()})


def with_synset(name: str) -> str:
    """Rewrite "n01440764 tench" as "tench (n01440764)", and leave any other name as it is."""
    return f"{found[2]} ({found[1]})" if (found := _SYNSET_FIRST.fullmatch(name)) else name
