"""What `inspect`, `curves` and `collect` report about a training run."""

from typing import Any, Literal

from pipeline.core.records import Record

WeightsKind = Literal["raw", "ema"]  # of weights
Unit = Literal["epoch", "iter"]


class Training(Record):
    """Which of a run's weights are released."""

    checkpoint: str
    sha256: str
    size: int
    weights: WeightsKind
    unit: Unit
    step: int | None
    metric: str | None  # this and `score`: as the run's log has them for these weights at this step
    score: float | None


class Best(Record):
    value: float
    steps: list[int]  # all that tie


class Log(Record):
    """What a training log says. Scores are in percent, and steps as the log numbers them."""

    dialect: str
    unit: Unit
    last: int | None  # the last step that was begun
    series: dict[WeightsKind, dict[str, list[tuple[int, float]]]]
    best: dict[WeightsKind, dict[str, Best]]
    final: dict[WeightsKind, dict[str, tuple[int, float]]]
    loss: dict[str, list[tuple[float, float]]]  # current and average
    diverged: list[float]  # where the loss was not finite
    tests: list[dict[str, Any]]  # evaluations outside the training loop


class WeightsReport(Record):
    tensors: int
    values: int
    dtypes: list[str]


class CheckpointReport(Record):
    layout: str
    weights: dict[WeightsKind, WeightsReport]
    epoch: int | str | None
    architecture: str | None
    entries: list[str]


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
