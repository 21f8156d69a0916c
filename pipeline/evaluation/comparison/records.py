"""Define the records of a comparison of model A with model B. "Better" and "worse" are always said of B."""

from pathlib import Path
from typing import Literal

from pipeline.core.errors import Failure
from pipeline.core.records import Record
from pipeline.evaluation.records import Score

SIGNIFICANCE = 0.05

type Verdict = Literal["better", "worse", "same"]


class ClassChange(Record):
    """This record describes a class in which B gains or loses photos."""

    name: str
    images: int  # the photos that have this class
    better: int  # With several labels per photo, these two also count photos that were given the label wrongly.
    worse: int


class PhotoChange(Record):
    """This record describes a photo on which one model makes more mistakes than the other."""

    photo: str
    sha256: str
    change: Literal["better", "worse"]
    classes: tuple[str, ...]  # the right answer
    a: tuple[str, ...]
    b: tuple[str, ...]


class Confusion(Record):
    """This record says how often each model makes one kind of mistake."""

    name: str | None  # the right class; None for a label that was given wrongly
    taken_for: str | None  # None for a label that was missed
    a: int
    b: int


class Paired(Record):
    """This record holds the result of two models on the same photos."""

    images: int
    metric: str  # the key of the one that `values` and `difference` are of
    metric_title: str
    values: tuple[float, float]  # A's and B's, in percent
    difference: float  # B minus A, in points
    interval: tuple[float, float]
    better: int
    worse: int
    weighted: bool  # whether the photos count for unequal parts of the split
    p_value: float  # of the paired test on `better` and `worse`
    verdict: Verdict
    decided_by: Literal["test", "interval"] | None  # None if the verdict is "same"
    classes: tuple[ClassChange, ...]  # the greatest loss first


class ModelScore(Score):
    """This record holds the score of one of the two models, as `evaluate` gives it."""

    model: str
    revision: str | None


class Comparison(Paired):
    """This record holds the result of `compare`."""

    ok: bool = True
    a: ModelScore
    b: ModelScore
    photos: tuple[PhotoChange, ...]
    confusions: tuple[Confusion, ...]
    report: Path | None
    error: Failure | None = None

    @property
    def model(self) -> str:
        """What the two models are called together."""
        return f"{self.b.model} against {self.a.model}"
