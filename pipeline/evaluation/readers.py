"""One view of every kind of dataset: a list of photos, and the bytes of the chosen ones."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import datasets
from datasets.info import DatasetInfosDict

from pipeline.errors import InputError
from pipeline.evaluation import local
from pipeline.evaluation.subset import Photo
from pipeline.hub import download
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
        self.photos = local.sample_photos(self._path) if dataset.kind == "samples" else local.folder_photos(self._path)

    def read(self, chosen: Sequence[Photo]) -> Iterator[bytes]:
        return ((self._path / photo.id).read_bytes() for photo in chosen)


class _Parquet:
    """A split on the Hub. Streamed from the downloaded shards, which spares a second copy in Arrow."""

    def __init__(self, dataset: Dataset) -> None:
        assert dataset.repo and dataset.revision and dataset.files  # noqa: PT018
        folder = download.dataset_files(dataset.repo, dataset.revision, dataset.files)
        self._shards = [str(shard) for shard in sorted(folder.glob(dataset.files))]
        changed = "The dataset's layout is not the one that hubship knows; give --dataset FOLDER."
        if not self._shards:
            raise InputError(f"{dataset.repo} has no files named {dataset.files}.", changed)

        rows = self._column("label")
        labels: list[Any] = [label for batch in rows.iter(batch_size=10_000) for label in batch["label"]]
        if any(label is None or label < 0 for label in labels):
            raise InputError(f"{dataset.name} has photos without a label.", changed)
        if not dataset.label_set:
            # The shards need not carry the class names, but the card does.
            info = DatasetInfosDict.from_directory(str(folder)).get("default")
            names = getattr(((info and info.features) or rows.features)["label"], "names", None)
            if not names or not all(map(local.SYNSET.fullmatch, names)):
                raise InputError(f"The classes of {dataset.name} are not named by synset.", changed)
            labels = [names[label] for label in labels]
        self.photos = [Photo(f"{dataset.split}/{row}", label) for row, label in enumerate(labels)]

    def _column(self, name: str) -> Any:
        return datasets.IterableDataset.from_parquet(self._shards, columns=[name], batch_size=100)

    def read(self, chosen: Sequence[Photo]) -> Iterator[bytes]:
        wanted = set(chosen)
        rows = self._column("image").cast_column("image", datasets.Image(decode=False))
        return (row["image"]["bytes"] for photo, row in zip(self.photos, rows, strict=True) if photo in wanted)
