"""List and read photos in any dataset format, local or on the Hub. pyarrow is imported only if it is needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import archives, damage, dataset_card, webdataset
from pipeline.evaluation.photos.records import Dataset, Photo
from pipeline.hub import download, ranges


def loose_photos(dataset: Dataset) -> list[Photo]:
    """Return the photos of a dataset that is labelled by its folders or by a table."""
    if dataset.doubt:
        raise InputError(dataset.doubt, "Title the right one label.")
    holders = (
        (archives.holding(name, dataset.archives) or name for name in dataset.files)
        if dataset.archives
        else dataset.files
    )
    rows = zip(holders, dataset.files, dataset.readings[0].labels, strict=True)
    return [Photo(holder, 0, 0, printable_path(name), label) for holder, name, label in rows]


def index(dataset: Dataset, file: str, *, surely_needed: bool) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos, and its class names if it has any.

    Unless it is `surely_needed`, a parquet shard on the Hub is indexed by range requests instead of being downloaded.
    """
    if dataset.kind == "webdataset":
        return webdataset.index(dataset, file, paths(dataset, [file])[file]), ()
    from pipeline.evaluation.photos import arrow, parquet

    if dataset.kind == "arrow":
        return arrow.index(dataset, file, paths(dataset, [file])[file])
    return parquet.index(dataset, file, _parquet_source(dataset, file, surely_needed=surely_needed))


def has_label_lists(dataset: Dataset) -> bool:
    """Return whether the label column of a parquet or arrow dataset holds lists, as its first shard shows."""
    from pipeline.evaluation.photos import arrow, parquet, shard_columns

    file = dataset.files[0]
    with damage.reporting(file, dataset.name, *shard_columns.ERRORS):
        if dataset.kind == "arrow":
            schema = arrow.schema(paths(dataset, [file])[file])
        else:
            schema = parquet.schema(_parquet_source(dataset, file, surely_needed=False)())
        return dataset_card.is_list(shard_columns.label_column(dataset, file, schema)[1])


def _parquet_source(dataset: Dataset, file: str, *, surely_needed: bool) -> Callable[[], Any]:
    """Return a function that gives a shard's path, or opens it on the Hub."""
    if dataset.repo and dataset.revision and not surely_needed:
        opener = ranges.opener(dataset.repo, dataset.revision, file)
        if opener:
            return opener
    path = paths(dataset, [file])[file]
    return lambda: path


def paths(dataset: Dataset, files: Iterable[str]) -> dict[str, Path]:
    """Return the local path of each of these files, and download those that are missing."""
    if dataset.path:
        return {file: dataset.path / file for file in files}
    assert dataset.repo and dataset.revision  # noqa: PT018
    return download.dataset_files(dataset.repo, dataset.revision, sorted(set(files)))


def read(dataset: Dataset, photos: Sequence[Photo]) -> Iterator[Path | bytes]:
    """Return an iterator of each photo's file or bytes. `photos` must be in the dataset's order.

    Files are downloaded at once, and read during iteration.
    """
    found = paths(dataset, {photo.file for photo in photos})

    def contents() -> Iterator[Path | bytes]:
        for file, group in groupby(photos, lambda photo: photo.file):
            if file in dataset.archives:
                yield from archives.read(dataset, found[file], list(group))
            elif dataset.has_loose_photos:
                yield from (found[file] for _ in group)
            else:  # Each kind of shard has a module of its name.
                yield from import_module(f"{__package__}.{dataset.kind}").read(dataset, found[file], list(group))

    return contents()
