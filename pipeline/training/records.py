"""Define what `inspect`, `curves` and `collect` report about a training run."""

from typing import Any, Literal

from pipeline.core.records import Record

WeightsKind = Literal["raw", "ema"]  # the trained weights, or their exponential moving average
Unit = Literal["epoch", "iter"]


class Training(Record):
    """This record says which of a run's weights are released."""

    checkpoint: str
    sha256: str
    size: int
    weights: WeightsKind
    unit: Unit
    step: int | None
    metric: str | None  # `metric` and `score` come from the run's log, for these weights at this step
    score: float | None


class Best(Record):
    """This record holds the best value of one metric."""

    value: float
    steps: list[int]  # every step that reached it


class Log(Record):
    """This record holds what a training log says. Scores are in percent, and steps are numbered as in the log."""

    dialect: str
    unit: Unit
    last: int | None  # the last step that was begun
    series: dict[WeightsKind, dict[str, list[tuple[int, float]]]]
    best: dict[WeightsKind, dict[str, Best]]
    final: dict[WeightsKind, dict[str, tuple[int, float]]]
    loss: dict[str, list[tuple[float, float]]]  # under "current" and "average"
    diverged: list[float]  # the positions at which the loss was not finite
    tests: list[dict[str, Any]]  # evaluations outside the training loop


class WeightsReport(Record):
    """This record gives the size of one state dict."""

    tensors: int
    values: int
    dtypes: list[str]


class CheckpointReport(Record):
    """This record summarises a checkpoint for `inspect`."""

    layout: str
    weights: dict[WeightsKind, WeightsReport]
    epoch: int | str | None
    architecture: str | None
    entries: list[str]  # the checkpoint's top-level keys


class Fit(Record):
    """This record describes a straight line fitted to part of a curve, and its `value` at the step `end`."""

    run: str
    weights: str
    metric: str
    slope: float
    intercept: float
    start: float
    end: float
    value: float
