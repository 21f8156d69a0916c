"""What `inspect`, `curves` and `collect` report about a training run."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from pipeline.formats.records import KerasReport, NcnnReport
from pipeline.records import Kind, Record, Unit


class Best(Record):
    value: float
    steps: list[int]  # all that tie


class Log(Record):
    """What a training log says. Scores are in percent, and steps as the log numbers them."""

    dialect: str
    unit: Unit
    last: int | None  # the last step that was begun
    series: dict[Kind, dict[str, list[tuple[int, float]]]]
    best: dict[Kind, dict[str, Best]]
    final: dict[Kind, dict[str, tuple[int, float]]]
    loss: dict[str, list[tuple[float, float]]]  # current and average
    diverged: list[float]  # where the loss was not finite
    tests: list[dict[str, Any]]  # evaluations outside the training loop


class WeightsReport(Record):
    tensors: int
    values: int
    dtypes: list[str]


class CheckpointReport(Record):
    layout: str
    weights: dict[Kind, WeightsReport]
    epoch: int | str | None
    architecture: str | None
    entries: list[str]


class Saved(Record):
    name: str
    step: int | None
    best_of: list[Kind]  # the weights for which it is the best saved checkpoint


class Inspection(Record):
    kind: Literal["log", "checkpoint", "run", "keras", "ncnn"]
    path: Path
    log: Log | None = None
    checkpoint: CheckpointReport | None = None
    keras: KerasReport | None = None
    ncnn: NcnnReport | None = None
    checkpoints: list[Saved] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


class Fit(Record):
    """A straight line through part of a curve, and its `value` at `end`."""

    run: str
    weights: str
    metric: str
    slope: float
    intercept: float
    start: float
    end: float
    value: float


class CollectedFile(Record):
    name: str
    source: str
    role: str
    action: Literal["written", "replaced", "unchanged"] = "written"
    step: int | None = None
    weights: tuple[Kind, ...] = ()
    metric: str | None = None
    score: float | None = None


class Collected(Record):
    ok: bool
    source: str
    out: Path
    dry_run: bool
    files: list[CollectedFile]
    notes: list[str]
