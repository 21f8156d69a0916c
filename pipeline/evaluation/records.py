"""Define the records of an evaluation: the dataset, the chosen photos and the score."""

from typing import Any, Literal

from pipeline.core.files import File
from pipeline.core.records import Location, Record
from pipeline.evaluation.photos.records import Dataset


class Sample(Record):
    """This record describes the photos that were chosen for scoring."""

    dataset: Dataset
    size: int
    seed: int
    available: int | None  # None where not all shards were read, and the dataset states no size
    class_names: tuple[str, ...]  # by index; empty where labels are names, or bare indices
    labels: tuple[int | str, ...]  # every label that was seen, including on photos that were not chosen
    class_sizes: tuple[int, ...]  # how many photos of each of `labels` were seen
    imagenet_val: bool
    photos: File
    contents: str | None = None  # a hash of the chosen photos, where they are local

    def for_key(self) -> dict[str, Any]:
        """Return the fields for a cache key, which identify the photos by content and not by folder name or date."""
        dataset = {name: value for name, value in self.dataset if name not in ("option", "files", "stamp")}
        return dict(self) | {"dataset": dataset | {"name": Location(self.dataset.name)}}


class Rechecks(Record):
    """This record says which half-precision answers were rechecked in fp32."""

    margin: float  # every call closer than this, in logits, was rerun in fp32
    rerun: int  # the number of those close calls
    audited: int  # the number of other photos that were spot-checked
    changed: int  # answers that fp32 corrected
    fell_back: bool  # whether every photo was rerun in the end


class WeakClass(Record):
    """This record describes one of the classes on which the model did worst."""

    name: str
    images: int
    top1_correct: int
    top1_interval: tuple[float, float]
    mistaken_for: str  # the most frequent wrong answer


class Score(Record):
    """This record holds an accuracy in percent, the photos that it was measured on, and how it was computed."""

    dataset: str
    dataset_repo: str | None
    dataset_revision: str | None
    split: str | None
    imagenet_val: bool
    available: int | None
    images: int
    classes: int
    seed: int
    fingerprint: str
    metrics: dict[str, float]  # those of the model's task, by name
    top1_correct: int
    top5_correct: int
    top1: float
    top5: float
    top1_interval: tuple[float, float]
    top5_interval: tuple[float, float]
    worst_classes: tuple[WeakClass, ...]
    model_classes: int
    matched_by: Literal["synset", "name"]
    missing_classes: dict[str, str]  # synset to name, for photos that no output of the model stands for
    device: str
    precision: str
    forward: str  # the name of the engine; see `inference.engines`
    pixels: Literal["direct", "processor"]
    rechecks: Rechecks | None


class Gate(Record):
    """This record says whether a score agrees with the model's known accuracy."""

    expected: float
    ok: bool | None  # None where the photos are not ImageNet-val's
    detail: str


class Evaluated(Record):
    """This record holds a score and the file with each photo's predictions."""

    score: Score
    predictions: File
