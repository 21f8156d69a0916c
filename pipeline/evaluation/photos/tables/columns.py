"""Work out from the first rows of a table which columns hold the photos, the labels and the splits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.core.text import plain
from pipeline.evaluation.photos import layout
from pipeline.evaluation.photos.records import LABEL_FIELDS
from pipeline.evaluation.photos.tables import flags
from pipeline.evaluation.photos.tables.finder import Finder
from pipeline.evaluation.photos.tables.rows import Row

# These are matched against titles as `_words` returns them.
_PHOTO = re.compile(r"(image|img|photo|picture|file)s?( ?(file|name|path|id|index))*|(rel(ative)? ?)?path|fname")
_ID = re.compile(r"(.* )?(id|name)|id code")
_ROW_NUMBER = re.compile(r"|unnamed: [0-9]+|#|no\.|nr\.?|index|idx|row")
_LABEL = re.compile(r"(.* )?(labels?|class(es)?|categor(y|ies)|tags?|targets?|class ?name|ground truth|gt)( .*)?")
_NO_LABEL = re.compile(
    r"(.* )?(pred(s|icted|ictions?)?|confidence|score|prob(s|a|ability)?|width|height|(k ?)?fold"
    r"|path|url|text|caption|prompt|description|notes?|comments?|date|time(stamp)?|licen[cs]e)( .*)?"
)
_SPLIT = re.compile(r"(data ?)?(split|set)|subset|partition|phase|usage|mode|stage")
_IS_SPLIT = re.compile(r"is ?(val(id(ation)?)?|test|train(ing)?)")
_USUAL_LABELS = [plain(field) for field in LABEL_FIELDS]
_MAX_CANDIDATES = 8


class UnrelatedTableError(ValueError):
    """A table names no photos or has no labels, as a list of classes or the test split of a competition does."""


class _Top(NamedTuple):
    """These are the rows of a table's header and of its first photo. A title may stand above them."""

    header: int | None
    start: int


@dataclass(frozen=True)
class Columns:
    """This says what each column of a table is for, by its place."""

    header: list[str]  # empty titles if the table has no header
    first_line: int  # the line of the first photo
    photo: int
    labels: list[int]  # the columns that may hold each photo's labels, the likeliest first
    flags: flags.Flags | None
    split: int | None
    is_titled: bool  # whether the header says which the labels are
    is_certain: bool  # whether the first of `labels`, or else `flags`, can be used without a model's classes

    def name(self, place: int) -> str:
        """Return what a message calls a column."""
        return self.header[place][:40] or f"column {place + 1}"

    def split_in(self, cell: str) -> str | None:
        """Return the split that a cell of the split column names."""
        assert self.split is not None
        if about := _IS_SPLIT.fullmatch(_words(self.header[self.split])):  # as fastai's is_valid
            other = "test" if layout.is_training(about[1]) else "train"
            return about[1] if flags.value(cell) == "1" else other
        return cell.strip().lower() or None


def identify(first: Sequence[Row], finder: Finder) -> Columns:
    """Return the roles of the columns in these rows, or raise `ValueError` if they are unclear."""
    width = max((len(row.cells) for row in first), default=0)
    table = [[cell.strip() for cell in row.cells] + [""] * (width - len(row.cells)) for row in first]
    photo, (above, start) = _photo_column(table, finder)
    header, body = [""] * width, table[start:]
    has_header = above is not None
    if above is not None:
        header = table[above]
        header = header[: max(photo, *(place for place, title in enumerate(header) if title), 0) + 1]
    titles = dict(enumerate(map(_words, header)))
    cells = {place: Counter(row[place] for row in body if row[photo] != header[photo]) for place in titles}

    split = next((place for place, title in titles.items() if _holds_splits(title, cells[place])), None)
    others = [
        place
        for place in titles
        if place not in (photo, split) and not (has_header and _ROW_NUMBER.fullmatch(titles[place]))
    ]
    flagged = _flag_columns(others, titles, cells) if has_header else []
    others = [
        place
        for place in others
        if any(cells[place]) and not _NO_LABEL.fullmatch(titles[place]) and not _PHOTO.fullmatch(titles[place])
    ]
    # In a row of columns such as class_0 and class_1, none is the label column.
    titled = [p for p in others if titles[p] in _USUAL_LABELS or (p not in flagged and _LABEL.fullmatch(titles[p]))]
    titled.sort(key=lambda place: [*_USUAL_LABELS, titles[place]].index(titles[place]))
    if not titled and not flagged:
        others = [place for place in others if not _ID.fullmatch(titles[place]) or len(cells[place]) < len(body)] or [
            place for place in others if titles[place] != "id"
        ]
    labels = (titled or ([] if flagged else others))[:_MAX_CANDIDATES]
    if not labels and not flagged:
        raise UnrelatedTableError(
            f"no column holds labels. It has: {', '.join(filter(None, header))[:200] or 'one column'}"
        )
    return Columns(
        header=header,
        first_line=first[start].line,
        photo=photo,
        labels=labels,
        flags=flags.Flags(flagged, header, first[start:]) if flagged else None,
        split=split,
        is_titled=bool(titled or flagged),
        is_certain=len(labels) < 2 or titles[labels[0]] in _USUAL_LABELS,
    )


def _words(title: str) -> str:
    """Return a title in lower case, with spaces between its words: "image id" for ImageId."""
    return plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", title))


def _holds_splits(title: str, cells: Counter[str]) -> bool:
    is_named = _SPLIT.fullmatch(title) and (title == "split" or any(map(layout.mentioned_split, cells)))
    return any(cells) and bool(is_named or _IS_SPLIT.fullmatch(title))


def _flag_columns(places: list[int], titles: dict[int, str], cells: dict[int, Counter[str]]) -> list[int]:
    """Return the columns that each stand for one label, if there are several."""
    values = {place: set(map(flags.value, cells[place])) for place in places}
    pure = [
        p
        for p in places
        if None not in values[p] and not re.fullmatch(r"(k ?)?fold|pred(s|icted|ictions?)?|id", titles[p])
    ]
    filled = [place for place in pure if values[place] != {""}]
    if len(filled) < 2:
        return []
    if any(values[place] - {"", "1"} for place in filled):  # Where absence is spelled out, an empty column is unused.
        pure = filled
    # A column with a stray value is still a label's, so that the value is reported and the label is not lost.
    strays = {place: sum(n for cell, n in cells[place].items() if flags.value(cell) is None) for place in places}
    spoilt = [
        place
        for place in places
        if pure[0] - 1 <= place <= pure[-1] + 1
        and 0 < 2 * strays[place] <= cells[place].total()
        and values[place] & {"0", "1"}
        and not (_NO_LABEL.fullmatch(titles[place]) or _ID.fullmatch(titles[place]) or titles[place] in _USUAL_LABELS)
    ]
    return sorted(pure + spoilt)


def _photo_column(table: list[list[str]], finder: Finder) -> tuple[int, _Top]:
    """Return the column that names the photos, and where the header and the first photo are."""
    columns = [list(column) for column in zip(*table, strict=True)]
    with_suffix = [place for place, column in enumerate(columns) if any(map(layout.is_photo, column))]
    ranked = []
    for place in with_suffix or range(len(columns)):
        files = {cell: finder.find(cell) for cell in set(columns[place]) if cell and (not with_suffix or "." in cell)}
        if not any(files.values()):
            continue
        found = next(n for n, cell in enumerate(columns[place]) if files.get(cell) or layout.is_photo(cell))
        top = _top(table, place, found)
        title = None if top.header is None else _words(columns[place][top.header])
        if title is None or not _LABEL.fullmatch(title):  # The label 1 is not the photo 1.jpg.
            # A whole path tells apart photos that share a name.
            unique = {paths[0] for paths in files.values() if len(paths) == 1}
            ranked.append(((_clarity(title), len(unique)), unique, place, top))
    if not ranked:
        examples = [cell for place in with_suffix for cell in columns[place] if layout.is_photo(cell)]
        raise UnrelatedTableError(
            f"none of the photos that it names, such as {examples[0]:.200}, is in its folder or below"
            if examples
            else "none of its columns names photos that are in its folder or below"
        )
    rank, unique, place, top = max(ranked, key=lambda entry: entry[0])
    if rival := next((entry for entry in ranked if entry[0] == rank and entry[1] != unique), None):
        raise ValueError(
            f"both column {place + 1} and column {rival[2] + 1} name photos. Title the right one file_name"
        )
    return place, top


def _clarity(title: str | None) -> int:
    """Return how clearly a title says that its column names photos. None stands for a table without a header."""
    ranks = ((_PHOTO, 2), (_ID, 1), (_ROW_NUMBER, -1))
    return next((rank for pattern, rank in ranks if title is not None and pattern.fullmatch(title)), 0)


def _top(table: list[list[str]], place: int, first_found: int) -> _Top:
    """Return where the header and the first photo are, given the first row whose photo was found in column `place`."""
    above = [n for n in range(first_found) if table[n][place] or sum(map(bool, table[n])) > 1]
    for n in above:
        titles = list(map(_words, filter(None, table[n])))
        is_whole = len(titles) > 1 or len(table[n]) == 1
        if is_whole and (_PHOTO.fullmatch(_words(table[n][place])) or {"id", *_USUAL_LABELS} & set(titles)):
            return _Top(n, n + 1)
    # Under unknown titles, the header is the first full row. But a row with a later row's label is a missing photo's.
    widest = max((sum(map(bool, table[n])) for n in above), default=0)
    for n in above:
        if sum(map(bool, table[n])) == widest and (widest > 1 or len(table[n]) == 1):
            repeated = (cell and cell == row[k] for row in table[first_found:] for k, cell in enumerate(table[n]))
            return _Top(None, n) if any(repeated) else _Top(n, n + 1)
    return _Top(None, first_found)
