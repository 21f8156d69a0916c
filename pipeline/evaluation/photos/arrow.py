"""Read the arrow shards that `save_to_disk` writes. They are mapped into memory, so only the needed parts are read."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.core import limits
from pipeline.evaluation.photos import damage, shard_columns
from pipeline.evaluation.photos.records import Dataset, Photo


def schema(path: Path) -> Any:
    """Return the columns of a shard."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_stream(source).schema


def index(dataset: Dataset, file: str, path: Path) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos and class names, without reading any image."""
    with damage.reporting(file, dataset.name, *shard_columns.ERRORS):
        columns = schema(path)
        image = shard_columns.image_column(file, columns)
        column, feature = shard_columns.label_column(dataset, file, columns)
        is_named = pa.types.is_struct(kind := columns.field(image).type) and kind.get_field_index("path") >= 0
        paths: list[str | None] = []
        cells = []
        for batch in _batches(path):
            paths += batch[image].field("path").to_pylist() if is_named else [None] * len(batch)
            cells += batch[column].to_pylist()
    return shard_columns.photos(dataset, file, paths, cells, feature)


def read(dataset: Dataset, path: Path, photos: Sequence[Photo]) -> Iterator[bytes]:
    """Yield the encoded bytes of `photos`, which must be in the shard's order."""
    file, wanted, start = photos[0].file, {photo.start for photo in photos}, 0
    with damage.reporting(file, dataset.name, *shard_columns.ERRORS):
        image = shard_columns.image_column(file, schema(path))
        for batch in _batches(path):
            for row in sorted(wanted.intersection(range(start, start + len(batch)))):
                yield shard_columns.encoded(batch[image][row - start])
            start += len(batch)


def _batches(path: Path) -> Iterator[Any]:
    """Yield a shard's batches of rows, each once its offsets are known to lie within the file."""
    left = limits.max_unpacked_bytes(path.stat().st_size)
    with pa.memory_map(str(path)) as source:
        for batch in pa.ipc.open_stream(source):
            batch.validate(full=True)
            if (left := left - batch.nbytes) < 0:
                raise ValueError(limits.TOO_DENSE)
            yield batch
