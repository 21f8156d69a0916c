"""Collect the scores and losses of a training log in one form, whatever its dialect."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pipeline.training.records import Best, Log, Unit, WeightsKind

Scores = Mapping[str, float]

# An accuracy as people name it beside its split: `val_acc`, `valid/top1_acc` or `acc/val`.
_SPLIT = r"(eval|test|val|valid|validation)"
_ACCURACY = r"((multiclass|binary)?_?acc(uracy)?([_/@-]?(top[_-]?)?{k}){optional}|top[_-]?{k}([_-]?acc(uracy)?)?)"
_OF_A_SPLIT = rf"(?i:{_SPLIT}[_/ .-]?{_ACCURACY}|{_ACCURACY}[_/]{_SPLIT})"
# A metric's standard name, and a pattern for the names that logs give it.
_NAMES = {
    "top1": r"top1|acc1|accuracy|Acc@1|accuracy[_/]top-?1|" + _OF_A_SPLIT.format(k=1, optional="?"),
    "top5": r"top5|acc5|Acc@5|accuracy[_/]top-?5|" + _OF_A_SPLIT.format(k=5, optional=""),
    "mIoU": r"eval_mean_iou",
    "bbox_mAP": r"eval_map",
    "bbox_mAP_50": r"eval_map_50",
    "bbox_mAP_75": r"eval_map_75",
}
_NOT_A_METRIC = re.compile(r"(\w+_)?(lr|time|runtime|per_second)|eta|memory|mode|epoch|iter|step|n_parameters")
_EMA = re.compile(r"(?<=_)ema_|^ema_|_ema$")
_LEADING = ("top1", "bbox_mAP", "mIoU", "segm_mAP")


@dataclass
class History:
    """A history gathers what a log says while it is read. A step that appears again replaces the earlier one."""

    dialect: str
    unit: Unit = "epoch"
    last: int | None = None  # the last step that was begun
    scores: dict[WeightsKind, dict[str, dict[int, float]]] = field(default_factory=lambda: {"raw": {}, "ema": {}})
    # The training loss, as chunks of (positions, values). A position may be a fraction of an epoch.
    losses: dict[str, list[tuple[Any, Any]]] = field(default_factory=lambda: {"current": [], "average": []})
    tests: list[dict[str, Any]] = field(default_factory=list)

    def add_scores(self, step: int | None, scores: Scores, weights: WeightsKind = "raw") -> None:
        """Record the scores of one validation. Without a step, they are a test outside the training loop."""
        for kind, found in _by_weights(scores, weights).items():
            if step is None:
                self.tests.append({"weights": kind, "scores": {k: v for k, v in found.items() if math.isfinite(v)}})
                continue
            self.advance_to(step)
            for name, value in found.items():
                self.scores[kind].setdefault(name, {})[step] = value

    def add_loss(self, which: str, points: Mapping[Any, float]) -> None:
        """Record training losses by position. `which` is "current" or "average"."""
        self.losses[which].append((list(points), list(points.values())))

    def advance_to(self, step: int) -> None:
        """Record that training has reached `step`."""
        if not (isinstance(step, int | float) and abs(step) < 2**63):  # a record can hold anything
            raise ValueError(f"{step!r:.40} is no step")
        self.last = step

    def extend(self, later: History) -> History:
        """Append the history of a later log file, into which the run was resumed, and return this history."""
        self.tests += later.tests
        if later.last is not None:
            self.last, self.unit = later.last, later.unit
        for which, chunks in later.losses.items():
            self.losses[which] += chunks
        for kind, metrics in later.scores.items():
            for name, points in metrics.items():
                self.scores[kind].setdefault(name, {}).update(points)
        return self

    def to_log(self) -> Log:
        """Return the finished `Log`, with its points in order and without those that are not finite."""
        series = {
            kind: {name: pairs for name, points in metrics.items() if (pairs := _finite(points))}
            for kind, metrics in self.scores.items()
        }
        curves = {which: _curve(chunks) for which, chunks in self.losses.items()}
        return Log.model_construct(  # validating every point would take as long as reading the log
            dialect=self.dialect,
            unit=self.unit,
            last=self.last,
            series=series,
            best={kind: {name: best(name, pairs) for name, pairs in series[kind].items()} for kind in series},
            final={kind: {name: pairs[-1] for name, pairs in series[kind].items()} for kind in series},
            loss={which: points for which, (points, _) in curves.items()},
            diverged=curves["current"][1] or curves["average"][1],
            tests=self.tests,
        )


def best(metric: str, pairs: list[tuple[int, float]]) -> Best:
    """Return the best value among (step, value) pairs, with every step that reached it."""
    value = max((value for _, value in pairs), key=lambda value: rank(metric, value))
    return Best(value=value, steps=[step for step, other in pairs if other == value])


def rank(metric: str, value: float) -> float:
    """Return a sort key for which higher is better: the value, negated for a loss or an error."""
    return -value if re.search(r"loss|(?<![a-z])(err(or)?|mse|mae|rmse)(?![a-z])", metric.lower()) else value


def leading_metric(log: Log) -> str | None:
    """Return the metric that people mean by "best": a headline one such as top-1, and a loss only as a last resort."""
    names = [name for metrics in log.series.values() for name in metrics]
    return min(names, key=lambda n: ((*_LEADING, n).index(n), rank(n, 1) < 0), default=None)


def may_hide_ema(log: Log) -> bool:
    """Return whether the scores that the log lists as raw may really be the EMA's.

    timm, OpenMMLab and Lightning validate the EMA where there is one, and their logs do not say so.
    """
    return log.dialect.startswith(("timm", "openmmlab", "lightning")) and not log.series["ema"]


def credit_ema(log: Log, settings: Mapping[str, Any]) -> Log:
    """Return the log of a run that is known to keep an EMA, with the EMA's scores listed as such.

    timm does not validate an EMA that it keeps on the CPU, so the scores of such a run stay with the raw weights.
    """
    if not may_hide_ema(log) or settings.get("model_ema_force_cpu"):
        return log
    moved = {name: {"raw": {}, "ema": getattr(log, name)["raw"]} for name in ("series", "best", "final")}
    return log.model_copy(update=moved)


def standard_name(written: str) -> str:
    """Return a metric's standard name, such as `top1` for `val_acc`, or the name as it is if it has none."""
    return next((standard for standard, pattern in _NAMES.items() if re.fullmatch(pattern, written)), written)


def in_percent(scores: Scores, fractions: re.Pattern[str]) -> dict[str, float]:
    """Return the scores with those whose names match `fractions` converted to percent.

    A value above 1 is in percent already. A value of -1 is dropped: COCO writes it where no object has the given size.
    """
    return {
        name: round(100 * value, 10) if fractions.search(name) and value <= 1 else value
        for name, value in scores.items()
        if not (value == -1 and fractions.search(name))
    }


def _by_weights(scores: Scores, weights: WeightsKind) -> dict[WeightsKind, dict[str, float]]:
    """Split scores into the raw weights' and the EMA's. Those whose names do not say belong to `weights`."""
    # When mmpretrain evaluates both, it adds `_origin` to the raw weights' scores and leaves the EMA's unmarked.
    unmarked: WeightsKind = "ema" if any(name.endswith("_origin") for name in scores) else weights
    found: dict[WeightsKind, dict[str, float]] = {}
    for written, value in scores.items():
        name, marked = _parse_metric_name(written)
        if name:
            of_kind = found.setdefault(marked or unmarked, {})
            of_kind[written if name in of_kind else name] = value  # of two spellings, the first gets the standard name
    return found


@lru_cache(4096)
def _parse_metric_name(written: str) -> tuple[str | None, WeightsKind | None]:
    """Return a metric's standard name (None if it is not a metric), and the kind of weights it names, if any."""
    name, marks = _EMA.subn("", written.removesuffix("_origin").removeprefix("coco/"))
    if _NOT_A_METRIC.fullmatch(name):
        return None, None
    name = standard_name(name)
    if written.endswith("_origin"):
        return name, "raw"
    return name, "ema" if marks else None


def _finite(points: Mapping[int, float]) -> list[tuple[int, float]]:
    """Return the (step, value) pairs whose value is finite, in order."""
    return sorted(pair for pair in points.items() if math.isfinite(pair[1]))


def _curve(chunks: list[tuple[Any, Any]]) -> tuple[list[tuple[float, float]], list[float]]:
    """Join the chunks, and return the finite points in order, and the positions of all other points."""
    import numpy as np  # imported late, since a job that only pushes does not install it

    # Reversed, because `np.unique` keeps the first of equal positions and the latest must win.
    positions, values = (np.concatenate([[], *(chunk[n] for chunk in chunks)])[::-1] for n in (0, 1))
    positions, latest = np.unique(positions, return_index=True)
    finite = np.isfinite(values := values[latest])
    return list(zip(positions[finite].tolist(), values[finite].tolist(), strict=True)), positions[~finite].tolist()
