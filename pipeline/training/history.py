"""What a log says, in the same terms for every dialect."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.records import Best, Kind, Log, Unit

Scores = Mapping[str, float]

_NAMES = {
    "top1": r"((eval|test|val)_)?(top1|acc1|accuracy)|Acc@1|accuracy[_/]top-?1",
    "top5": r"((eval|test|val)_)?(top5|acc5)|Acc@5|accuracy[_/]top-?5",
    "mIoU": r"eval_mean_iou",
    "bbox_mAP": r"eval_map",
    "bbox_mAP_50": r"eval_map_50",
    "bbox_mAP_75": r"eval_map_75",
}
_NO_METRIC = re.compile(r"(\w+_)?(lr|time|runtime|per_second)|eta|memory|mode|epoch|iter|step|n_parameters")
_EMA = re.compile(r"(?<=_)ema_|^ema_|_ema$")
_LEADING = ("top1", "bbox_mAP", "mIoU", "segm_mAP")


@dataclass
class History:
    """A step that comes again replaces the earlier one."""

    dialect: str
    unit: Unit = "epoch"
    last: int | None = None
    scores: dict[Kind, dict[str, dict[int, float]]] = field(default_factory=lambda: {"raw": {}, "ema": {}})
    current: dict[float, float] = field(default_factory=dict)  # the training loss, by position
    average: dict[float, float] = field(default_factory=dict)
    tests: list[dict[str, Any]] = field(default_factory=list)

    def validate(self, step: int | None, scores: Scores, weights: Kind = "raw") -> None:
        """Without a step, it is an evaluation outside the training loop."""
        for kind, found in _by_weights(scores, weights).items():
            if step is None:
                self.tests.append({"weights": kind, "scores": {k: v for k, v in found.items() if math.isfinite(v)}})
                continue
            self.reach(step)
            for name, value in found.items():
                self.scores[kind].setdefault(name, {})[step] = value

    def reach(self, step: int) -> None:
        self.last = step

    def follow_with(self, later: "History") -> None:
        """For a run that was resumed into another file."""
        self.tests += later.tests
        if later.last is not None:
            self.last, self.unit = later.last, later.unit
        self.current |= later.current
        self.average |= later.average
        for kind, metrics in later.scores.items():
            for name, points in metrics.items():
                self.scores[kind].setdefault(name, {}).update(points)

    def is_empty(self) -> bool:
        return self.last is None and not self.tests

    def finish(self) -> Log:
        series = {
            kind: {name: pairs for name, points in metrics.items() if (pairs := _finite(points))}
            for kind, metrics in self.scores.items()
        }
        diverged = [at for at, loss in (self.current or self.average).items() if not math.isfinite(loss)]
        return Log.model_construct(  # checking each point again would take as long as reading it
            dialect=self.dialect,
            unit=self.unit,
            last=self.last,
            series=series,
            best={kind: {name: best(name, pairs) for name, pairs in of.items()} for kind, of in series.items()},
            final={kind: {name: pairs[-1] for name, pairs in of.items()} for kind, of in series.items()},
            loss={"current": _finite(self.current), "average": _finite(self.average)},
            diverged=sorted(diverged),
            tests=self.tests,
        )


def best(metric: str, pairs: list[tuple[int, float]]) -> Best:
    value = max((value for _, value in pairs), key=lambda value: rank(metric, value))
    return Best(value=value, steps=[step for step, other in pairs if other == value])


def rank(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if re.search(r"loss|(?<![a-z])(err(or)?|mse|mae|rmse)(?![a-z])", metric.lower()) else value


def leading_metric(log: Log) -> str | None:
    """The one that people mean by "best"."""
    names = [name for metrics in log.series.values() for name in metrics]
    return min(names, key=lambda n: ((*_LEADING, n).index(n), rank(n, 1) < 0), default=None)


def in_percent(scores: Scores, fractions: re.Pattern[str]) -> dict[str, float]:
    """COCO writes -1 where no object has the size."""
    return {
        name: round(100 * value, 10) if fractions.search(name) and value <= 1 else value
        for name, value in scores.items()
        if not (value == -1 and fractions.search(name))
    }


def _by_weights(scores: Scores, weights: Kind) -> dict[Kind, dict[str, float]]:
    # mmpretrain, told to evaluate both, marks the raw weights' scores and not the EMA's.
    plain: Kind = "ema" if any(name.endswith("_origin") for name in scores) else weights
    found: dict[Kind, dict[str, float]] = {}
    for written, value in scores.items():
        name, marks = _EMA.subn("", written.removesuffix("_origin").removeprefix("coco/"))
        if not _NO_METRIC.fullmatch(name):
            kind: Kind = "raw" if written.endswith("_origin") else "ema" if marks else plain
            name = next((usual for usual, pattern in _NAMES.items() if re.fullmatch(pattern, name)), name)
            found.setdefault(kind, {})[name] = value
    return found


def _finite(points: Mapping[Any, float]) -> list[tuple[Any, float]]:
    pairs = sorted(points.items())
    return pairs if math.isfinite(sum(points.values())) else [pair for pair in pairs if math.isfinite(pair[1])]
