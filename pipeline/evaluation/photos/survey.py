"""Work out from a dataset's files which photos to score, and where their labels are."""

from collections.abc import Sequence
from typing import Any

from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import archives, class_folders, dataset_card, layout
from pipeline.evaluation.photos.tables import labelling, sheet
from pipeline.evaluation.photos.tables.labelling import Labelled
from pipeline.evaluation.photos.tables.sheet import NoLabelTableError, NotTextError
from pipeline.evaluation.photos.trees import Tree

type Fields = dict[str, Any]  # some of the fields of a `Dataset`


def of_files(tree: Tree, names: list[str], declared: dataset_card.Declared, wanted: str | None) -> Fields:
    """Describe the dataset that consists of these files of a tree, and whose card says `declared`."""
    names, choice = _declared_files(sorted(names), declared, layout.SplitChoice(tree.where, wanted))
    if found := layout.shards(names):
        split, files = choice.choose(_shards_by_split(found[1], names, wanted))
        return {"kind": found[0], "split": split, "files": tuple(files)}
    if zips := layout.archives(names):
        tables = list(filter(layout.is_table, names))
        splits = layout.by_split(zips, wanted)
        if not tables and None not in splits and len(splits) > 1:  # The other splits need not be downloaded.
            zips = choice.choose(splits)[1]
        names = sorted(tables + tree.enter(zips))
    return _fields(tree, _labelled(tree, names, choice))


def of_table(tree: Tree, name: str, wanted: str | None) -> Fields:
    """Describe the dataset that one table of a tree lists."""
    try:
        found = sheet.read(tree, name)
    except NoLabelTableError:
        zips = [file for file in tree.folder("") if file.lower().endswith(".zip")]
        if not zips:
            raise
        tree.enter(zips)
        found = sheet.read(tree, name)
    return _fields(tree, labelling.from_sheets([found], layout.SplitChoice(tree.where, wanted)))


def _declared_files(
    names: list[str], declared: dataset_card.Declared, choice: layout.SplitChoice
) -> tuple[list[str], layout.SplitChoice]:
    """Return the files that a card leaves to be surveyed, and how to choose the split among them."""
    matched = {split or None: dataset_card.matching(names, globs) for split, globs in declared.patterns.items()}
    listed = {split: files for split, files in matched.items() if files}  # A local copy may lack some splits.
    if not listed:
        return names, choice
    split, files = choice.choose(listed) if len(listed) > 1 else next(iter(listed.items()))
    return files, layout.SplitChoice(choice.where, choice.wanted, split, is_settled=len(listed) > 1)


def _shards_by_split(shards: list[str], names: Sequence[str], wanted: str | None) -> dict[str | None, list[str]]:
    """Group shards by split. In a `DatasetDict` that `save_to_disk` wrote, each folder is one, whatever its name."""
    if "dataset_dict.json" not in names:
        return layout.by_split(shards, wanted)
    folders = {name.partition("/")[0] for name in shards}
    return {folder: [name for name in shards if name.startswith(f"{folder}/")] for folder in folders}


def _labelled(tree: Tree, names: list[str], choice: layout.SplitChoice) -> Labelled:
    """Return the photos as a table labels them if there is one for them, and otherwise as their folders do."""
    others = [name for name in names if not layout.is_photo(name)]
    tables = list(filter(layout.is_table, others))
    ignored = {name for name in others if "/" not in name or not layout.may_be_photo(name)}
    try:
        folders = Labelled(*class_folders.choose((name for name in names if name not in ignored), choice))
    except InputError as error:
        if not tables:
            raise
        try:
            return labelling.from_best(tree, tables, choice, needs_title=False)
        except NoLabelTableError as table_error:
            is_meant = any(map(labelling.has_usual_name, tables))
            raise table_error if is_meant and "in none of" not in error.cause else error from None
    if not tables:
        return folders

    has_classes = len(set(folders.readings[0].labels)) > 1
    if has_classes and folders.split:  # The table of a split that is less fit for scoring does not displace them.
        splits = {name: layout.split_of_file(name, choice.wanted) for name in tables}
        tables = [
            n
            for n, split in splits.items()
            if not split or layout.preference(split) <= layout.preference(folders.split)
        ]
    try:
        usable = filter(labelling.has_usual_name, tables) if has_classes else tables
        table = labelling.from_best(tree, usable, choice, needs_title=has_classes)
    except (NoLabelTableError, NotTextError) as error:
        is_wrapper = not has_classes and layout.WRAPPERS.fullmatch(str(folders.readings[0].labels[0]))
        if is_wrapper and (isinstance(error, NotTextError) or any(map(labelling.has_usual_name, tables))):
            raise
        if tables:
            log.info("dataset: the classes are its folders. %s", error.cause)
        return folders
    if has_classes and layout.preference(table.split) > layout.preference(folders.split) < 2:
        return folders
    if has_classes and table.files == folders.files and _agree(table, folders):
        # The folders may name the classes that the table only numbers.
        readings = [*table.readings, *folders.readings]
        numbered = isinstance(table.readings[0].labels[0], int)
        return table._replace(readings=[*folders.readings, *table.readings] if numbered else readings, doubt=None)
    return table


def _agree(first: Labelled, second: Labelled) -> bool:
    """Return whether two labellings of the same photos put them into the same classes."""
    ours, theirs = first.readings[0], second.readings[0]
    pairs = set(zip(ours.labels, theirs.labels, strict=True))
    return not ours.multi_label and len(pairs) == len(set(ours.labels)) == len(set(theirs.labels))


def _fields(tree: Tree, found: Labelled) -> Fields:
    if found.tables:
        log.info("dataset: the labels are in %s", ", ".join(map(printable_path, found.tables[:3])))
    holders = {archives.holding(name, tree.archives) for name in found.files} if tree.archives else set()
    if None in holders and len(holders) > 1:
        raise InputError(f"Only some photos of {tree.where} are in zip files.", "Unpack them.")
    return {
        "kind": "table" if found.tables else "folder",
        "split": found.split,
        "files": tuple(found.files),
        "archives": tuple(sorted(filter(None, holders))),
        "readings": tuple(found.readings),
        "doubt": found.doubt,
        "images": len(found.files),
    }
