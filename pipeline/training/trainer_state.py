"""Reads which step Transformers' `Trainer` took for its best, and by which metric."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from pipeline.training import history
from pipeline.training.records import Log


class Verdict(NamedTuple):
    """What the `Trainer` decided."""

    step: int
    metric: str | None = None  # as the log names it; None if no metric of the log leads to that step
    sign: int = 1  # -1 where `greater_is_better` goes against the metric's name


def verdict(paths: list[Path], log: Log) -> Verdict | None:
    """Return the verdict of the latest of these `trainer_state.json` files, or None if it has none.

    `metric_for_best_model` and `greater_is_better` are saved only in a pickle. The state has their outcome, which is a
    step and a value, and so the metric is the one that first reached its extreme there.
    """
    state = max(map(_read, paths), key=lambda state: _number(state.get("global_step")) or 0, default={})
    saved = re.search(r"checkpoint-([0-9]+)[/\\]?$", str(state.get("best_model_checkpoint")))
    # `best_model_checkpoint` lags behind where the best step was not saved, and older versions have nothing else.
    step = _number(state.get("best_global_step")) or (int(saved[1]) if saved else None)
    if step is None:
        return None
    value, series = _number(state.get("best_metric")), log.series["raw"]
    names = [name for name, pairs in series.items() if _is_logged_as(value, dict(pairs).get(int(step)))]
    for sign in (1, -1):
        for name in sorted(names, key=lambda name: name != history.leading_metric(log)):
            if max((sign * history.rank(name, score), -at) for at, score in series[name])[1] == -step:
                return Verdict(int(step), name, sign)
    return Verdict(int(step), next(iter(names), None))


def _read(path: Path) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(from_json(path.read_bytes(), allow_partial=True))
    return {}


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _is_logged_as(value: float | None, logged: float | None) -> bool:
    """Return whether the log's score is this value, which the log may have turned into percent."""
    return value is not None and logged is not None and any(math.isclose(value * n, logged) for n in (1, 100))
