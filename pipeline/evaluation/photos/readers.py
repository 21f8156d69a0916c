"""List and read photos in any dataset format, local or on the Hub. The parquet reader is imported only if needed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pipeline.evaluation.photos import layout, webdataset
from pipeline.evaluation.photos.records import Dataset, Photo, parse_label
from pipeline.hub import download, ranges


def loose_photos(dataset: Dataset) -> list[Photo]:
    """Return the photos of a dataset that has one file per photo."""
    if dataset.kind == "samples":  # the label ends the name, as in imagenet_00_243.jpg
        labels: Iterable[str] = (Path(name).stem.rpartition("_")[2] for name in dataset.files)
    else:
        labels = layout.class_folders(dataset.files, dataset.split)
    return [Photo(name, 0, 0, name, parse_label(label)) for name, label in zip(dataset.files, labels, strict=True)]


def index(dataset: Dataset, file: str, *, surely_needed: bool) -> tuple[list[Photo], tuple[str, ...]]:
    """Return a shard's photos, and its class names if it has any.

    Unless it is `surely_needed`, a parquet shard on the Hub is indexed by range requests instead of being downloaded.
    """
    if dataset.kind == "webdataset":
        return webdataset.index(dataset, file, paths(dataset, [file])[file]), ()
    from pipeline.evaluation.photos import parquet

    if dataset.repo and dataset.revision and not surely_needed:
        opener = ranges.opener(dataset.repo, dataset.revision, file)
        if opener:
            return parquet.index(dataset, file, opener)
    path = paths(dataset, [file])[file]
    return parquet.index(dataset, file, lambda: path)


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
    if dataset.kind in ("folder", "samples"):
        return (found[photo.file] for photo in photos)

    def from_shards() -> Iterator[bytes]:
        if dataset.kind == "parquet":
            from pipeline.evaluation.photos.parquet import read as read_shard
        else:
            from pipeline.evaluation.photos.webdataset import read as read_shard
        for file, group in groupby(photos, lambda photo: photo.file):
            yield from read_shard(dataset, found[file], list(group))

    return from_shards()
