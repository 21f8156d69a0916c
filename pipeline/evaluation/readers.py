"""One view of every kind of dataset: a list of photos, and the bytes of the chosen ones."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import datasets
from datasets.info import DatasetInfosDict

from pipeline.errors import InputError
from pipeline.evaluation import local
from pipeline.evaluation.subset import Photo
from pipeline.hub import download
from pipeline.models import labels
from pipeline.records import Dataset


class Reader(Protocol):
    photos: list[Photo]

    def read(self, chosen: Sequence[Photo]) -> Iterator[bytes]:
        """The encoded photos. `chosen` keeps the order of `photos`."""


def open_dataset(dataset: Dataset) -> Reader:
    return _Parquet(dataset) if dataset.kind == "hub" else _Files(dataset)


class _Files:
    def __init__(self, dataset: Dataset) -> None:
        assert dataset.path
        self._path = dataset.path
        if dataset.kind == "samples":
            synsets = list(labels.classes(dataset.label_set))
            self.photos = [Photo(name, synsets[index]) for name, index in local.samples(self._path).items()]
        else:
            self.photos = local.folder_photos(self._path)

    def read(self, chosen: Sequence[Photo]) -> Iterator[bytes]:
        return ((self._path / photo.id).read_bytes() for photo in chosen)


class _Parquet:
    """A split on the Hub. Streamed from the downloaded shards, which spares a second copy in Arrow."""

    def __init__(self, dataset: Dataset) -> None:
        assert dataset.repo and dataset.revision and dataset.files  # noqa: PT018
        folder = download.dataset_files(dataset.repo, dataset.revision, dataset.files)
        self._shards = [str(shard) for shard in sorted(folder.glob(dataset.files))]
        remedy = f"Delete its download ({folder.parents[1]}) and run again, or give --dataset FOLDER."
        if not self._shards:
            raise InputError(f"{dataset.repo} has no files named {dataset.files}.", remedy)
        try:
            rows = self._column("label")
            indices = [index for batch in rows.iter(batch_size=10_000) for index in batch["label"]]
        except (ValueError, KeyError) as error:
            raise InputError(f"The labels of {dataset.name} cannot be read: {str(error)[:200]}", remedy) from error

        if dataset.label_set:
            synsets = list(labels.classes(dataset.label_set))
        else:  # the shards need not carry the class names, but the card does
            info = DatasetInfosDict.from_directory(str(folder)).get("default")
            synsets = getattr(((info and info.features) or rows.features)["label"], "names", [])
        if not synsets or not all(map(local.SYNSET.fullmatch, synsets)):
            raise InputError(f"The classes of {dataset.name} are not named by synset.", remedy)
        if not indices or not all(index in range(len(synsets)) for index in indices):
            raise InputError(f"{dataset.name} has photos without a label, or none at all.", remedy)
        self.photos = [Photo(f"{dataset.split}/{row}", synsets[index]) for row, index in enumerate(indices)]

    def _column(self, name: str) -> Any:
        return datasets.IterableDataset.from_parquet(self._shards, columns=[name], batch_size=100)

    def read(self, chosen: Sequence[Photo]) -> Iterator[bytes]:
        wanted = set(chosen)
        rows = self._column("image").cast_column("image", datasets.Image(decode=False))
        return (row["image"]["bytes"] for photo, row in zip(self.photos, rows, strict=True) if photo in wanted)
