"""Read parquet shards that have an image column and a label column, as `datasets` writes them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.evaluation.photos import dataset_card
from pipeline.evaluation.photos.records import LABEL_FIELDS, Dataset, Photo, parse_label


def index(dataset: Dataset, file: str, source: Callable[[], Any]) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos and class names, without reading any image.

    `source` returns a path, or a new file object on each call.
    """
    with _reporting_damage(dataset, file):
        shard = pq.ParquetFile(source())
        _check_compression_ratio(shard.metadata)
        features = Features.from_arrow_schema(shard.schema_arrow)
        image = _image_column(file, shard.schema_arrow)
        column = _label_column(dataset, file, features)
        # On the Hub, each column of each row group costs a request, so the photos' names are read only locally.
        named = dataset.path and f"{image}.path" in (leaf.path for leaf in shard.schema)

        def rows_of(group: int) -> Any:
            reader = pq.ParquetFile(source(), metadata=shard.metadata, pre_buffer=False)
            return reader.read_row_group(group, [column, f"{image}.path"] if named else [column], use_threads=False)

        with ThreadPoolExecutor(1 if dataset.path else 8) as pool:
            rows = [row for group in pool.map(rows_of, range(shard.num_row_groups)) for row in group.to_pylist()]

    photos = []
    for number, row in enumerate(rows):
        name = PureWindowsPath((row.get(image) or {}).get("path") or "").name  # drops the folders, with either slash
        label = -1 if row[column] is None else parse_label(str(row[column]))
        photos.append(Photo(file, number, 0, f"{file}#{number}" + (f":{name}" if name else ""), label))
    return photos, tuple(getattr(features[column], "names", ()))


def read(dataset: Dataset, path: Path, photos: Sequence[Photo]) -> Iterator[bytes]:
    """Yield the encoded bytes of `photos`, which must be in the shard's order. Row groups without any are skipped."""
    file, wanted = photos[0].file, {photo.start: photo for photo in photos}
    with _reporting_damage(dataset, file), pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as shard:
        column, end = _image_column(file, shard.schema_arrow), 0
        for group in range(shard.num_row_groups):
            start, end = end, end + shard.metadata.row_group(group).num_rows
            if wanted.keys().isdisjoint(range(start, end)):
                continue
            batches = shard.iter_batches(64, row_groups=[group], columns=[column], use_threads=False)
            for row, cell in enumerate((cell for batch in batches for cell in batch[column]), start):
                if row in wanted:
                    value = cell.as_py()
                    yield (value["bytes"] if isinstance(value, dict) else value) or b""  # reported later as unreadable


def _check_compression_ratio(metadata: Any) -> None:
    """Refuse a shard that would unpack to far more than its size."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
    packed = sum(chunk.total_compressed_size for chunk in chunks)
    if sum(chunk.total_uncompressed_size for chunk in chunks) > limits.max_unpacked_bytes(packed):
        raise ValueError(limits.TOO_DENSE)


def _image_column(file: str, schema: Any) -> str:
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


def _label_column(dataset: Dataset, file: str, features: Any) -> str:
    """Return the name of the column to take the labels from."""
    if not (columns := dataset_card.label_columns(features)):
        raise InputError(
            f"{file} has no label column. It has: {', '.join(features)}.", f"Name it one of: {', '.join(LABEL_FIELDS)}."
        )
    if dataset.label_set or dataset.class_names:
        return columns[0]
    # Prefer a column that names its classes. Bare indices are the last resort.
    described = (c for c in columns if hasattr(features[c], "names") or "string" in getattr(features[c], "dtype", ""))
    return next(described, columns[0])


@contextmanager
def _reporting_damage(dataset: Dataset, file: str) -> Iterator[None]:
    """Turn a failure to read the shard into an `InputError`."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {file} of {dataset.name}: {str(error)[:200]}", "Replace the file, or download it again."
        ) from error
