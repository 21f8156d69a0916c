"""What a log says, in the same terms for every dialect."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pipeline.training.records import Best, Log, Unit, WeightsKind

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
    scores: dict[WeightsKind, dict[str, dict[int, float]]] = field(default_factory=lambda: {"raw": {}, "ema": {}})
    # The training loss, in pieces of positions and values.
    losses: dict[str, list[tuple[Any, Any]]] = field(default_factory=lambda: {"current": [], "average": []})
    tests: list[dict[str, Any]] = field(default_factory=list)

    def validate(self, step: int | None, scores: Scores, weights: WeightsKind = "raw") -> None:
        """Without a step, it is an evaluation outside the training loop."""
        for kind, found in _by_weights(scores, weights).items():
            if step is None:
                self.tests.append({"weights": kind, "scores": {k: v for k, v in found.items() if math.isfinite(v)}})
                continue
            self.reach(step)
            for name, value in found.items():
                self.scores[kind].setdefault(name, {})[step] = value

    def add_loss(self, which: str, points: Mapping[Any, float]) -> None:
        self.losses[which].append((list(points), list(points.values())))

    def reach(self, step: int) -> None:
        if not (isinstance(step, int | float) and abs(step) < 2**63):  # a record can hold anything
            raise ValueError(f"{step!r:.40} is no step")
        self.last = step

    def follow_with(self, later: History) -> None:
        """For a run that was resumed into another file."""
        self.tests += later.tests
        if later.last is not None:
            self.last, self.unit = later.last, later.unit
        for which, pieces in later.losses.items():
            self.losses[which] += pieces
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
        curves = {which: _curve(pieces) for which, pieces in self.losses.items()}
        return Log.model_construct(  # checking each point again would take as long as reading it
            dialect=self.dialect,
            unit=self.unit,
            last=self.last,
            series=series,
            best={kind: {name: best(name, pairs) for name, pairs in of.items()} for kind, of in series.items()},
            final={kind: {name: pairs[-1] for name, pairs in of.items()} for kind, of in series.items()},
            loss={which: points for which, (points, _) in curves.items()},
            diverged=curves["current"][1] or curves["average"][1],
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


def may_hide_ema(log: Log) -> bool:
    """Return whether the scores that the log lists as raw may really be the EMA's.

    timm and OpenMMLab validate the EMA where there is one, and their logs do not say so.
    """
    return log.dialect.startswith(("timm", "openmmlab")) and not log.series["ema"]


def credit_ema(log: Log, settings: Mapping[str, Any]) -> Log:
    """Return the log of a run that is known to keep an EMA, with the EMA's scores listed as such.

    timm does not validate an EMA that it keeps on the CPU, so the scores of such a run stay with the raw weights.
    """
    if not may_hide_ema(log) or settings.get("model_ema_force_cpu"):
        return log
    moved = {name: {"raw": {}, "ema": getattr(log, name)["raw"]} for name in ("series", "best", "final")}
    return log.model_copy(update=moved)


def in_percent(scores: Scores, fractions: re.Pattern[str]) -> dict[str, float]:
    """COCO writes -1 where no object has the size."""
    return {
        name: round(100 * value, 10) if fractions.search(name) and value <= 1 else value
        for name, value in scores.items()
        if not (value == -1 and fractions.search(name))
    }


def _by_weights(scores: Scores, weights: WeightsKind) -> dict[WeightsKind, dict[str, float]]:
    # mmpretrain, told to evaluate both, marks the raw weights' scores and not the EMA's.
    plain: WeightsKind = "ema" if any(name.endswith("_origin") for name in scores) else weights
    found: dict[WeightsKind, dict[str, float]] = {}
    for written, value in scores.items():
        name, marked = _usual(written)
        if name:
            found.setdefault(marked or plain, {})[name] = value
    return found


@lru_cache(4096)
def _usual(written: str) -> tuple[str | None, WeightsKind | None]:
    """A metric's name, and the weights that it marks."""
    name, marks = _EMA.subn("", written.removesuffix("_origin").removeprefix("coco/"))
    if _NO_METRIC.fullmatch(name):
        return None, None
    name = next((usual for usual, pattern in _NAMES.items() if re.fullmatch(pattern, name)), name)
    return name, "raw" if written.endswith("_origin") else "ema" if marks else None


def _finite(points: Mapping[int, float]) -> list[tuple[int, float]]:
    return sorted(pair for pair in points.items() if math.isfinite(pair[1]))


def _curve(pieces: list[tuple[Any, Any]]) -> tuple[list[tuple[float, float]], list[float]]:
    """The finite points in order, and the positions of the others."""
    import numpy as np  # which a job that only pushes lacks

    positions, values = (np.concatenate([[], *(piece[n] for piece in pieces)])[::-1] for n in (0, 1))
    positions, latest = np.unique(positions, return_index=True)
    finite = np.isfinite(values := values[latest])
    return list(zip(positions[finite].tolist(), values[finite].tolist(), strict=True)), positions[~finite].tolist()
