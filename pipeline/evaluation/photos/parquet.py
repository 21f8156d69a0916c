"""Read parquet shards that have an image column and a label column, as `datasets` writes them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import pyarrow.parquet as pq

from pipeline.core import limits
from pipeline.evaluation.photos import damage, shard_columns
from pipeline.evaluation.photos.records import Dataset, Photo


def schema(source: Any) -> Any:
    """Return the columns of the shard at a path or in a file object."""
    return pq.ParquetFile(source).schema_arrow


def index(dataset: Dataset, file: str, source: Callable[[], Any]) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos and class names, without reading any image.

    `source` returns a path, or a new file object on each call.
    """
    with damage.reporting(file, dataset.name, *shard_columns.ERRORS):
        shard = pq.ParquetFile(source())
        _check_compression_ratio(shard.metadata)
        image = shard_columns.image_column(file, shard.schema_arrow)
        column, feature = shard_columns.label_column(dataset, file, shard.schema_arrow)
        # On the Hub, each column of each row group costs a request, so the photos' names are read only locally.
        named = dataset.path and f"{image}.path" in (leaf.path for leaf in shard.schema)

        def rows_of(group: int) -> Any:
            reader = pq.ParquetFile(source(), metadata=shard.metadata, pre_buffer=False)
            return reader.read_row_group(group, [column, f"{image}.path"] if named else [column], use_threads=False)

        with ThreadPoolExecutor(1 if dataset.path else 8) as pool:
            rows = [row for group in pool.map(rows_of, range(shard.num_row_groups)) for row in group.to_pylist()]
    paths = [(row.get(image) or {}).get("path") for row in rows]
    return shard_columns.photos(dataset, file, paths, [row[column] for row in rows], feature)


def read(dataset: Dataset, path: Path, photos: Sequence[Photo]) -> Iterator[bytes]:
    """Yield the encoded bytes of `photos`, which must be in the shard's order. Row groups without any are skipped."""
    file, wanted = photos[0].file, {photo.start: photo for photo in photos}
    with (
        damage.reporting(file, dataset.name, *shard_columns.ERRORS),
        pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as shard,
    ):
        column, end = shard_columns.image_column(file, shard.schema_arrow), 0
        for group in range(shard.num_row_groups):
            start, end = end, end + shard.metadata.row_group(group).num_rows
            if wanted.keys().isdisjoint(range(start, end)):
                continue
            batches = shard.iter_batches(64, row_groups=[group], columns=[column], use_threads=False)
            for row, cell in enumerate((cell for batch in batches for cell in batch[column]), start):
                if row in wanted:
                    yield shard_columns.encoded(cell)


def records(stream: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a `metadata.parquet`, which names photos and holds none."""
    table = pq.ParquetFile(stream)
    _check_compression_ratio(table.metadata)
    for batch in table.iter_batches(1024):
        yield from batch.to_pylist()


def _check_compression_ratio(metadata: Any) -> None:
    """Refuse a shard that would unpack to far more than its size."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
    packed = sum(chunk.total_compressed_size for chunk in chunks)
    if sum(chunk.total_uncompressed_size for chunk in chunks) > limits.max_unpacked_bytes(packed):
        raise ValueError(limits.TOO_DENSE)
