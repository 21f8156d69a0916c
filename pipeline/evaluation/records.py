"""Define the records of an evaluation: the dataset, the chosen photos and the score."""

from typing import Any, Literal

from pipeline import tasks
from pipeline.core.files import File
from pipeline.core.records import Location, Record
from pipeline.evaluation.photos.records import Dataset
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Metric
from pipeline.tasks.records import Estimate, LabelScore, WeakClass

FEWEST_FOR_A_FIRST_PASS = 128  # With fewer photos, the spot checks cost more than a first pass saves.


class Sample(Record):
    """This record describes the photos that were chosen for scoring."""

    dataset: Dataset
    size: int
    seed: int
    available: int | None  # None where not all shards were read, and the dataset states no size
    class_names: tuple[str, ...]  # by index; empty where labels are names, or bare indices
    labels: tuple[int | str, ...]  # every label that was seen, including on photos that were not chosen
    class_sizes: tuple[int, ...]  # how many photos of each of `labels` were seen
    weights: tuple[float, ...]  # how many photos of the split a chosen photo of each of `labels` stands for
    shards: int | None  # how many shards the photos come from, if downloads were saved by using few
    imagenet_val: bool
    photos: File
    # These are known once the chosen photos have been read.
    contents: str = ""  # a hash of them all
    copies: int = 0  # how many copies of other photos were found, and left out
    deep: int = 0  # how many have over 8 bits per sample

    def for_key(self) -> dict[str, Any]:
        """Return the fields for a cache key, which identify the photos by content and not by folder name or date."""
        dataset = {name: value for name, value in self.dataset if name not in ("option", "files", "readings", "stamp")}
        return dict(self) | {"dataset": dataset | {"name": Location(self.dataset.name)}}


class Rechecks(Record):
    """This record says which answers of a first pass were rechecked in fp32."""

    margin: float  # every call closer than this, in logits, was rerun in fp32
    rerun: int  # the number of those close calls
    audited: int  # the number of other photos that were spot-checked
    changed: int  # answers that fp32 corrected
    fell_back: bool  # whether every photo was rerun in the end


class Score(Record):
    """This record holds metrics in percent, the photos that they were measured on, and how they were computed."""

    task: str
    dataset: str
    dataset_repo: str | None
    dataset_revision: str | None
    split: str | None
    imagenet_val: bool
    training_photos: bool
    available: int | None
    images: int
    copies: int
    classes: int
    seed: int
    fingerprint: str
    metrics: dict[str, float]  # those of the model's task, by name, the leading one first
    intervals: dict[str, tuple[float, float]]
    weighted: bool  # whether the photos stand for unequal parts of the split
    # Each of these is set only by the tasks that have it.
    top1_correct: int | None = None
    top5_correct: int | None = None
    top1: float | None = None
    top5: float | None = None
    top1_interval: tuple[float, float] | None = None
    top5_interval: tuple[float, float] | None = None
    worst_classes: tuple[WeakClass, ...] = ()
    threshold: float | None = None
    per_label: tuple[LabelScore, ...] = ()
    model_classes: int
    matched_by: Literal["synset", "name"] | None  # None if the task needs no names
    missing_classes: dict[str, str]  # synset to name, for photos that no output of the model stands for
    device: str
    precision: str
    forward: str  # the name of the engine; see `inference.engines`
    pixels: Literal["direct", "processor"]
    rechecks: Rechecks | None

    def figures(self) -> list[tuple[Metric, Estimate]]:
        """Return each metric with its value and interval, the leading one first."""
        declared = {metric.name: metric for metric in tasks.known()[self.task].metrics}
        return [(declared[name], Estimate(value, *self.intervals[name])) for name, value in self.metrics.items()]


class Gate(Record):
    """This record says whether a score agrees with the model's known accuracy."""

    expected: float
    ok: bool | None  # None where the photos are not ImageNet-val's
    detail: str


class Judgement(Record):
    """This record says how a score stands against chance and against the training log."""

    metric: Metric  # the one that was judged
    value: float
    logged: float | None  # what the log gives for that metric
    shortfall: str | None  # in words that follow the score
    beats_chance: bool


class Evaluated(Record):
    """This record holds a score and the file with each photo's predictions."""

    score: Score
    predictions: File
    outcomes: File  # what `outcome_file` reads
    class_names: tuple[str, ...] = ()  # the model's, by the numbers in the predictions


class Precedent(Record):
    """This record holds the score of a way to run a network, from which that of a nearly equal way can start."""

    evaluated: Evaluated
    model: ModelFiles  # whose preprocessing it used
