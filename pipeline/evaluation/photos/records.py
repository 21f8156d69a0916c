"""Define a dataset and its photos."""

from pathlib import Path
from typing import Literal, NamedTuple

from pipeline.core.records import Record
from pipeline.evaluation.photos.layout import SYNSET

# The usual names of a label's column or file extension, the likeliest first.
LABEL_FIELDS = ("label", "cls", "class", "synset", "wnid", "fine_label", "labels", "target", "category")

Label = int | str  # an index, or a class's synset or name


class Dataset(Record):
    """This record describes labelled photos that are known to be reachable, at `path` or in `repo`."""

    kind: Literal["folder", "parquet", "webdataset", "samples"]
    name: str  # what a score on these photos is called
    option: str  # the `--dataset` value that selects them, without a local path
    files: tuple[str, ...]
    split: str | None = None
    note: str | None = None
    images: int | None = None  # This and `classes` are set if they are known without reading the files.
    classes: int | None = None
    label_set: str | None = None  # the label set that the labels index, if known
    class_names: tuple[str, ...] = ()  # by index, from the dataset's card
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


class Photo(NamedTuple):
    """A photo is known by where its bytes lie and by its label. Photos sort in the dataset's order."""

    file: str
    start: int  # its row in a parquet file, or its first byte in a tar file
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
