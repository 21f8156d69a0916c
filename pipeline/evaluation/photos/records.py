"""Define a dataset and its photos."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import field_serializer, field_validator

from pipeline.core.records import Record
from pipeline.evaluation.photos.layout import SHARDS, SYNSET

# The usual names of a label's column or file extension, the likeliest first.
LABEL_FIELDS = ("label", "cls", "class", "synset", "wnid", "fine_label", "labels", "target", "category")

Label = int | str  # an index, or a class's synset or name


class Reading(Record):
    """A reading is one way to understand the labels of class folders or of a table.

    A cell such as "ski mask" may be one class or two, and either folder in `cat/day/1.jpg` may be the class.
    """

    source: str  # the column or the folders that it takes the labels from
    labels: tuple[Label | tuple[Label, ...], ...]  # one entry for each of the dataset's files
    class_names: tuple[str, ...] = ()  # by index, where a table has a column for each label

    @property
    def multi_label(self) -> bool:
        """Whether each photo has a tuple of labels."""
        return isinstance(self.labels[0], tuple)


class Dataset(Record):
    """This record describes labelled photos that are known to be reachable, at `path` or in `repo`."""

    kind: Literal["folder", "table", "parquet", "arrow", "webdataset", "samples"]
    name: str  # what a score on these photos is called
    option: str  # the `--dataset` value that selects them, without a local path
    files: tuple[str, ...]  # the shards, or else the photos
    archives: tuple[str, ...] = ()  # the zip files that hold the photos, whose names are then like `a.zip/cat/1.jpg`
    readings: tuple[Reading, ...] = ()  # The first is in force. Shards have none, since they hold their labels.
    doubt: str | None = None  # why no reading can be used unless a model's classes single one out
    split: str | None = None
    note: str | None = None
    images: int | None = None  # This and `classes` are set if they are known without reading the files.
    classes: int | None = None
    label_set: str | None = None  # the label set that the labels index, if known
    class_names: tuple[str, ...] = ()  # by index, from the dataset's card or the header of its table
    imagenet_val: bool = False
    repo: str | None = None
    revision: str | None = None
    path: Path | None = None
    stamp: str | None = None  # changes whenever a local file does
    private_split: bool = False  # whether `split` is a name from the user's disk
    multi_label: bool = False  # whether a photo can have several labels or none, so that each label is a tuple
    training: bool = False  # whether the photos are a training split, which backs no claim

    @property
    def published_split(self) -> str | None:
        """Return the split's name for a release, or None if the name comes from the user's disk."""
        return None if self.private_split else self.split

    @property
    def has_loose_photos(self) -> bool:
        """Whether each photo is a file of its own."""
        return self.kind not in SHARDS and not self.archives

    def read_as(self, reading: Reading, *others: Reading) -> Self:
        """Return the dataset with `reading` in force, and `others` as the alternatives."""
        # A card's class names explain the indices of a reading that has no names of its own.
        inherited = () if self.readings and self.readings[0].class_names else self.class_names
        fields = {"multi_label": reading.multi_label, "class_names": reading.class_names or inherited}
        return self.model_copy(update=fields | {"readings": (reading, *others)})

    @field_serializer("files", "archives")
    def _store_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Store a name that is not ASCII as its bytes after a NUL, since JSON cannot hold one that is not UTF-8."""
        return tuple(name if name.isascii() else f"\0{os.fsencode(name).hex()}" for name in names)

    @field_validator("files", "archives", mode="before")
    @classmethod
    def _restore_names(cls, names: Any) -> list[str]:
        return [os.fsdecode(bytes.fromhex(name[1:])) if name.startswith("\0") else name for name in names]


class Photo(NamedTuple):
    """A photo is known by where its bytes lie and by its label. Photos sort in the dataset's order."""

    file: str
    start: int  # its row in a parquet or arrow file, or its first byte in a tar file
    size: int  # its length in bytes, in a tar file only
    id: str  # unique in its dataset; shown to the user, and never published
    label: Label | tuple[Label, ...]  # a tuple exactly if the dataset is `multi_label`

    @property
    def labels(self) -> tuple[Label, ...]:
        """All of the photo's labels."""
        return self.label if isinstance(self.label, tuple) else (self.label,)


def parse_label(text: str) -> Label:
    """Return a label as an index if it is a number, else as the synset that it contains, else as a name."""
    text = text.strip()
    if text.removeprefix("-").isdecimal() and len(text) < 10:
        return int(text)
    synset = SYNSET.search(text)
    return synset[0].lower() if synset else text


def parse_labels(texts: Iterable[str]) -> dict[str, Label]:
    """Return the label of each text. Numbers that differ only in their zeros, such as 7 and 007, stay names."""
    parsed = {text: parse_label(text) for text in set(texts)}
    uses = Counter(parsed.values())
    return {text: text if isinstance(label, int) and uses[label] > 1 else label for text, label in parsed.items()}
