"""Choose the table that labels a dataset, and turn the rows of one split into photos and readings of their labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import label_lists, layout
from pipeline.evaluation.photos.records import Reading
from pipeline.evaluation.photos.tables import sheet as sheets
from pipeline.evaluation.photos.tables.sheet import NoLabelTableError, Sheet
from pipeline.evaluation.photos.trees import Tree

_USUAL_WORDS = re.compile(r"meta(data)?|labels?|annotations?|classes|ground|truth|gt|set|data|images")
_METADATA = re.compile(r"(.*/)?metadata\.\w+")  # `datasets` joins all such files of a split
_NOT_LABELS = re.compile(r"(?i)submission|(?<![a-z])pred(s|ictions?)?(?![a-z])")


class Labelled(NamedTuple):
    """These are the photos of one split in the order of their names, and the readings of their labels."""

    split: str | None
    files: list[str]
    readings: list[Reading]
    tables: Sequence[str] = ()
    doubt: str | None = None


def has_usual_name(table: str) -> bool:
    """Return whether a table's name says that it labels the photos around it, as val_results.csv does not."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", table.rpartition("/")[2].rpartition(".")[0])
    return bool(words) and all(_USUAL_WORDS.fullmatch(word.lower()) or layout.mentioned_split(word) for word in words)


def from_best(tree: Tree, tables: Iterable[str], choice: layout.SplitChoice, *, needs_title: bool) -> Labelled:
    """Read the table of the split to score, and raise `NoLabelTableError` if none of `tables` labels any photos.

    With `needs_title`, a table counts only if its header says which column holds the labels.
    """
    groups = layout.by_split(
        [name for name in tables if not _NOT_LABELS.search(name.rpartition("/")[2])], choice.wanted
    )
    named = [split for split in groups if split]
    if choice.wanted and not choice.is_settled:
        order = [split for split in dict.fromkeys([layout.find_split(named, choice.wanted), None]) if split in groups]
    else:
        order = sorted(groups, key=layout.preference)
    errors: list[NoLabelTableError] = []
    for split in order:
        for is_usual in (True, False):
            found = []
            for name in (name for name in groups[split] if has_usual_name(name) == is_usual):
                try:
                    found.append(sheets.read(tree, name))
                except NoLabelTableError as error:
                    errors.append(error)
            if found := [sheet for sheet in found if sheet.columns.is_titled or not needs_title]:
                for passed in errors:
                    log.info("dataset: %s", passed.cause)
                return from_sheets(found, choice)
    if errors:
        raise errors[0]
    listed = f"Its splits are: {', '.join(sorted(named))}." if choice.wanted and named else f"{layout.LAYOUT}."
    what = f"split named {choice.wanted}" if choice.wanted else "table of labels"
    raise NoLabelTableError(f"{choice.where} has no {what}.", listed)


def from_sheets(found: list[Sheet], choice: layout.SplitChoice) -> Labelled:
    """Return the labelled photos of one table, or of the `metadata` files of one split."""
    found = [sheet for sheet in found if _METADATA.fullmatch(sheet.name)] or found
    first, names = found[0], [printable_path(sheet.name) for sheet in found]
    if len(found) > 1 and not all(
        _METADATA.fullmatch(s.name) and s.columns.header == first.columns.header for s in found
    ):
        raise InputError(f"Several tables label {choice.where}: {', '.join(names[:5])}.", "Give one as --dataset.")
    rows: dict[str, tuple[Sheet, int]] = {}
    for sheet in found:
        split, chosen, files = _choose_rows(sheet, choice)
        for file, row in zip(files, chosen, strict=True):
            if file not in rows:
                rows[file] = sheet, row
            elif _cells(*rows[file]) != _cells(sheet, row):
                other, earlier = rows[file]
                raise InputError(
                    f"Lines {other.lines[earlier]} and {sheet.lines[row]} of {printable_path(sheet.name)} "
                    f"give {printable_path(file)} different labels.",
                    "Keep one row for each photo. If a photo has several labels, write them as cat|dog.",
                )
    files = sorted(rows)
    ordered = list(map(rows.__getitem__, files))
    roles, readings = first.columns, []
    with sheets.reporting(first.name):
        if any((s.columns.labels, bool(s.columns.flags)) != (roles.labels, bool(roles.flags)) for s in found):
            raise ValueError("its labels are in other columns than those of the split's other tables")
        for place in roles.labels:
            readings += label_lists.readings(roles.name(place), [sheet.labels[place][row] for sheet, row in ordered])
        if roles.flags:
            if len(set(roles.flags.titles)) < len(roles.flags.titles):
                raise ValueError("two of its label columns have the same title")
            positives = [sheet.positives[row] for sheet, row in ordered]
            readings.append(label_lists.from_lists("the 0/1 columns", positives, roles.flags.titles))
    doubt = f"The labels in {names[0]} could be in any of the columns {', '.join(map(roles.name, roles.labels))}."
    return Labelled(split, files, readings, [sheet.name for sheet in found], None if roles.is_certain else doubt)


def _cells(sheet: Sheet, row: int) -> object:
    """Return what a row says about its photo's labels."""
    return [cells[row] for cells in sheet.labels.values()], sheet.positives[row : row + 1]


def _choose_rows(sheet: Sheet, choice: layout.SplitChoice) -> tuple[str | None, Sequence[int], list[str]]:
    """Return the split to score, its rows, and their photos.

    A split column decides, else the table's own name, else the folders that the photos are in.
    """
    everything = list(range(len(sheet.photos)))
    own = layout.split_of_file(sheet.name, choice.wanted)
    splits: dict[str | None, list[int]] = defaultdict(list)
    if sheet.splits:
        meanings = {cell: sheet.columns.split_in(cell) for cell in set(sheet.splits)}
        for row, cell in enumerate(sheet.splits):
            splits[meanings[cell]].append(row)
        if None in splits and len(splits) > 1 and not choice.wanted:
            raise choice.outside_error(sheet.photos[splits[None][0]], "Fill in its split, or give --split.")
    elif not own:
        splits = _by_folder(sheet, sheet.photos, choice.wanted)
        if None in splits:
            is_ambiguous = choice.wanted and any(len(sheet.finder.find(cell)) > 1 for cell in sheet.photos)
            files = sheet.files(everything, choice.wanted if is_ambiguous else None)
            split, chosen = choice.choose(_by_folder(sheet, files, choice.wanted))
            return split, chosen, [files[row] for row in chosen]
    split, chosen = replace(choice, declared=choice.declared if choice.is_settled else own or choice.declared).choose(
        splits or {None: everything}
    )
    return split, chosen, sheet.files(chosen, split)


def _by_folder(sheet: Sheet, paths: Sequence[str], wanted: str | None) -> dict[str | None, list[int]]:
    """Group the rows by the split in their photos' folders, provided that each has one."""
    splits: dict[str | None, list[int]] = defaultdict(list)
    known: dict[str, str | None] = {}
    for row, path in enumerate(paths):
        folder = path.replace("\\", "/").rpartition("/")[0]
        if folder not in known:
            # The folders far above a photo that is given by its absolute path say nothing about the dataset.
            known[folder] = layout.split_of_file(
                "/".join(folder.split("/")[-2:]) if folder[:1] == "/" else folder, wanted
            )
        if not known[folder]:
            return {None: list(range(len(paths)))}
        splits[known[folder]].append(row)
    # A table such as fold0.csv picks its photos from the training folder because they were held out.
    return splits if len(splits) > 1 or wanted or has_usual_name(sheet.name) else {None: list(range(len(paths)))}
