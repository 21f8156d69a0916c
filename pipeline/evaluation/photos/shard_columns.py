"""Find the photos and the labels among the columns of a parquet or arrow shard, as `datasets` writes them."""

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

import pyarrow as pa
from datasets import Features

from pipeline.core.errors import InputError
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import dataset_card, label_lists
from pipeline.evaluation.photos.records import LABEL_FIELDS, Dataset, Label, Photo, parse_label

ERRORS = (pa.ArrowException, OSError, ValueError)  # what a damaged shard raises


def image_column(file: str, schema: Any) -> str:
    """Return the name of the one column that holds encoded photos."""

    def holds_bytes(kind: Any) -> bool:
        is_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        return is_struct or kind in (pa.binary(), pa.large_binary())

    columns: list[str] = [field.name for field in schema if holds_bytes(field.type)]
    if len(columns) > 1:
        columns = [name for name in columns if name.lower() in ("image", "img")]
    if len(columns) != 1:
        raise InputError(
            f"{file} does not have one column of encoded photos. It has: {', '.join(schema.names)}.",
            "Store the photos' bytes in a column named image.",
        )
    return columns[0]


def label_column(dataset: Dataset, file: str, schema: Any) -> tuple[str, Any]:
    """Return the name and the `datasets` feature of the column to take the labels from."""
    features = Features.from_arrow_schema(schema)
    if not (columns := dataset_card.label_columns(features)):
        raise InputError(
            f"{file} has no label column. It has: {', '.join(features)}.", f"Name it one of: {', '.join(LABEL_FIELDS)}."
        )
    if not (dataset.label_set or dataset.class_names):
        # Prefer a column that names its classes. Bare indices are the last resort.
        items = {column: dataset_card.item_of(features[column]) for column in columns}
        columns.sort(key=lambda c: not (hasattr(items[c], "names") or "string" in getattr(items[c], "dtype", "")))
    return columns[0], features[columns[0]]


def photos(
    dataset: Dataset, file: str, paths: Sequence[str | None], cells: Sequence[Any], feature: Any
) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos and class names, given the path and the label cell of each row."""
    if dataset_card.is_list(feature) != dataset.multi_label:
        raise InputError(
            f"Only some shards of {dataset.name} have lists of labels, or its card is wrong about {file}.",
            "Write all shards with the same features.",
        )
    class_names = tuple(getattr(dataset_card.item_of(feature), "names", ()))
    labels = _label_lists(cells, class_names) if dataset.multi_label else list(map(_label, cells))
    found = []
    for number, (path, label) in enumerate(zip(paths, labels, strict=True)):
        name = PureWindowsPath(path or "").name  # drops the folders, with either slash
        found.append(Photo(file, number, 0, f"{printable_path(file)}#{number}" + (f":{name}" if name else ""), label))
    return found, class_names


def encoded(cell: Any) -> bytes:
    """Return the bytes in a cell of the image column. An empty one is reported later, as an unreadable photo."""
    value = cell.as_py()
    return (value["bytes"] if isinstance(value, Mapping) else value) or b""


def _label(cell: object) -> Label:
    if cell is None:
        return -1
    return int(cell) if isinstance(cell, bool | float) and float(cell).is_integer() else parse_label(str(cell))


def _label_lists(cells: Sequence[Any], class_names: Sequence[str]) -> Sequence[tuple[Label, ...]]:
    """Return each row's labels, from a list of them or from a 0 or 1 for every class. A missing list gives -1."""
    present = [cell for cell in cells if cell is not None]
    # With class names, [0, 1] in every row lists those two classes, whereas a repeated value lists none.
    may_list_classes = class_names and all(len(set(cell)) == len(cell) for cell in present)
    if not may_list_classes and label_lists.are_multi_hot(present):
        cells = [cell and [n for n, value in enumerate(cell) if value] for cell in cells]
    return [(-1,) if cell is None else tuple(dict.fromkeys(map(_label, cell))) for cell in cells]
