"""Define what a task is given to measure, and what it returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.core.records import Record

if TYPE_CHECKING:
    from numpy import ndarray

NO_OUTPUT = -1  # the truth of a photo whose class the model lacks, and of a label that the dataset lacks


class Outcomes(NamedTuple):
    """A model's answers for the scored photos, and the right ones. Each array has a row per photo."""

    answers: ndarray  # records with all `outputs` or with the `top` ones, as `Task.needs_all_outputs` asks
    truths: ndarray  # the index of the right class or, with several labels, a 1 or 0 for each output
    classes: ndarray  # a number for the photo's class in the dataset
    class_sizes: ndarray  # how many photos of that class the whole split has
    weights: ndarray  # how many photos of the whole split the photo stands for
    places: ndarray  # the photo's index in the sample
    all_classes: bool  # whether every class of the split is among them


class Estimate(NamedTuple):
    """A figure and its 95% interval, in percent."""

    value: float
    low: float
    high: float


class Measured(NamedTuple):
    """A task's metrics, and what else it reports."""

    estimates: dict[str, Estimate]  # the leading one first; a metric that could not have failed is left out
    details: dict[str, Any]  # further fields of the score


class Answer(NamedTuple):
    """A model's answer for one photo, as its row of `predictions.csv` holds it."""

    truth: frozenset[int]  # the right classes, by the model's own numbers
    given: frozenset[int]  # the classes that the model answered
    confidence: float = 0.0  # the probability of `given`, where the task has one
    scores: Sequence[float] = ()  # one for each output, by which the photos can be ranked
    neighbour: str | None = None  # the hash of the other photo that the answer rests on


class Difference(NamedTuple):
    """A metric of two models on the same photos, in percent, and the 95% interval of the second minus the first."""

    metric: str  # its key in a score's `metrics`
    title: str
    first: float
    second: float
    interval: tuple[float, float]
    counts_photos: bool  # whether it is the share of right answers, so that the exact test on them is its test too
    dependent: bool = False  # whether photos fail together, so that this test alone finds a difference too often


class WeakClass(Record):
    """This record describes one of the classes on which the model did worst."""

    name: str
    images: int
    top1_correct: int
    top1_interval: tuple[float, float]
    mistaken_for: str  # the most frequent wrong answer


class LabelScore(Record):
    """This record holds a multi-label model's results for one label, in percent."""

    name: str
    positives: int
    average_precision: float
    precision: float
    recall: float
    f1: float
