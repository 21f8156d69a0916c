"""Write the training curves of one or more runs as a plot or as CSV."""

import csv
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core import files, plotting
from pipeline.core.errors import InputError
from pipeline.core.text import escape_formula
from pipeline.training import history
from pipeline.training.records import Fit, Log

LOSS = "loss"
COLUMNS = ["run", "weights", "metric", "step", "value"]

_PERCENT = ("top1", "top5", "bbox_mAP", "segm_mAP", "mIoU", "mAcc", "aAcc")
_MAX_POINTS = 4000  # per drawn line; more would not make it clearer
_STYLES: dict[str, dict[str, Any]] = {"ema": {"linestyle": "--"}, "current": {"alpha": 0.25, "linewidth": 0.6}}

type Range = tuple[float, float]


class View(NamedTuple):
    """A view says which curves to draw, and how."""

    metrics: Sequence[str] = ()  # if empty, the leading metric and the loss
    xlim: Range | None = None
    ylim: Range | None = None  # of the first metric
    loss_scale: float | str = "linear"  # linear, log, or a factor
    fit: Range | None = None  # the steps through which to fit a straight line to the first metric
    extend_to: float | None = None  # the step up to which that line is extended

    def checked(self) -> View:
        """Validate the ranges, and return the view with `loss_scale` parsed."""
        ranges = [pair for pair in (self.xlim, self.ylim, self.fit) if pair]
        if not all(-math.inf < low < high < math.inf for low, high in ranges):
            raise InputError("A range must go from a lower number to a higher one.", "Check --xlim, --ylim and --fit.")
        if (scale := str(self.loss_scale).lower()) in ("linear", "log"):
            return self._replace(loss_scale=scale)
        with suppress(ValueError):
            if 0 < float(scale) < math.inf:
                return self._replace(loss_scale=float(scale))
        raise InputError(f"--loss-scale cannot be {self.loss_scale}.", "Give linear, log, or a factor above 0.")


class Line(NamedTuple):
    """A line is one curve: the (step, value) points of one metric in one run."""

    run: str
    weights: str  # raw or ema; for the loss, current or average
    metric: str
    points: Sequence[tuple[float, float]]


def write(runs: Mapping[str, Log], path: Path, view: View) -> list[Fit]:
    """Write the curves in the format that the suffix of `path` names, and return the fitted lines."""
    if (suffix := path.suffix.lower()) not in (".png", ".svg", ".csv"):
        raise InputError(f"{path} is no .png, .svg or .csv.", "Give --out a name with one of these endings.")
    if suffix == ".csv" and path.exists() and not path.read_bytes().startswith(",".join(COLUMNS).encode()):
        raise InputError(f"{path} exists, and holds something else, not curves.", "Choose another --out.")
    if len(units := {log.unit for log in runs.values()}) > 1:
        raise InputError("Some of these logs count epochs, and others iterations.", "Draw each kind by itself.")
    metrics = _choose_metrics(runs, view.metrics)
    lines = [line for metric in metrics for line in _lines(runs, metric, view)]
    fits = _fits([line for line in lines if line.metric == metrics[0]], view)

    with files.replacing(path) as partial:
        if suffix == ".csv":
            _write_csv(partial, lines, fits)
        else:
            _plot(partial, lines, fits, units.pop(), view)
    return fits


def _choose_metrics(runs: Mapping[str, Log], asked: Sequence[str]) -> list[str]:
    """Return the metrics to draw, spelled as in the logs. `asked` may be in any case."""
    known = dict.fromkeys(name for log in runs.values() for metrics in log.series.values() for name in metrics)
    loss_metric = [LOSS] if any(any(log.loss.values()) for log in runs.values()) else []
    by_lowercase = {name.lower(): name for name in (*known, *loss_metric)}
    if unknown := [name for name in asked if name.lower() not in by_lowercase]:
        examples = ", ".join(list(by_lowercase.values())[:15])
        raise InputError(f"No log has the metric {unknown[0]}.", f"They have: {examples}.")
    leading = [*filter(None, map(history.leading_metric, runs.values())), *loss_metric]
    if not (chosen := [by_lowercase[name.lower()] for name in asked] or leading):
        raise InputError("These logs hold only tests, and no curve.", "`inspect` shows their scores.")
    return list(dict.fromkeys(chosen))


def _lines(runs: Mapping[str, Log], metric: str, view: View) -> Iterator[Line]:
    """Yield every run's curves of one metric."""
    factor = 1 if isinstance(view.loss_scale, str) else view.loss_scale
    for name, log in runs.items():
        if metric == LOSS:
            curves = {kind: [(at, factor * loss) for at, loss in points] for kind, points in log.loss.items()}
        else:
            curves = {kind: list(series.get(metric, ())) for kind, series in log.series.items()}
        yield from (Line(name, kind, metric, points) for kind, points in curves.items() if points)


def _fits(lines: list[Line], view: View) -> list[Fit]:
    """Fit a straight line to each curve that has two points in the range `view.fit`."""
    if not view.fit:
        if view.extend_to is not None:
            raise InputError("--extend-to needs a line to extend.", "Give --fit FROM TO.")
        return []
    (start, stop), fits = view.fit, []
    end = stop if view.extend_to is None else view.extend_to
    for line in lines:
        if len(inside := [point for point in line.points if start <= point[0] <= stop]) > 1:
            slope, intercept = statistics.linear_regression(*zip(*inside, strict=True))
            curve = {"run": line.run, "weights": line.weights, "metric": line.metric}
            value = slope * end + intercept
            fits.append(Fit(**curve, slope=slope, intercept=intercept, start=start, end=end, value=value))
    if not fits:
        raise InputError(f"No curve has two points from {start:g} to {stop:g}.", "Give --fit a wider range.")
    return fits


def _endpoints(fit: Fit) -> list[tuple[float, float]]:
    return [(fit.start, fit.slope * fit.start + fit.intercept), (fit.end, fit.value)]


def _write_csv(path: Path, lines: list[Line], fits: list[Fit]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(COLUMNS)
        for line in (*lines, *(Line(fit.run, f"{fit.weights} fit", fit.metric, _endpoints(fit)) for fit in fits)):
            names = (escape_formula(line.run), line.weights, escape_formula(line.metric))
            table.writerows((*names, *point) for point in line.points)


def _plot(path: Path, lines: list[Line], fits: list[Fit], unit: str, view: View) -> None:
    """Draw one panel per metric, with one colour per run."""
    from matplotlib import ticker

    metrics, runs = (list(dict.fromkeys(getattr(line, field) for line in lines)) for field in ("metric", "run"))
    height = max(2.6, 0.36 * sum(line.metric == metrics[0] for line in lines) + 0.2 * len(fits))  # for the legend
    with plotting.figure(path, 8, 0.6 + height * len(metrics)) as figure:
        panels = figure.subplots(len(metrics), sharex=True, squeeze=False)[:, 0]
        for metric, axes in zip(metrics, panels, strict=True):
            panel = [line for line in lines if line.metric == metric]
            labelled = [_draw(axes, line, panel, f"C{runs.index(line.run)}", len(runs) > 1) for line in panel]
            for fit in (fit for fit in fits if fit.metric == metric):
                axes.plot(*zip(*_endpoints(fit), strict=True), ":", color=f"C{runs.index(fit.run)}")
                labelled.append((axes.lines[-1], f"{fit.weights} fit: {fit.value:.4g} at {fit.end:g}"))
            handles_and_labels = zip(*filter(None, labelled), strict=True)
            axes.legend(*handles_and_labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            scale = "" if isinstance(view.loss_scale, str) else f" x {view.loss_scale:g}"
            title = f"{metric} (%)" if metric.startswith(_PERCENT) else metric
            axes.set_ylabel(f"training loss{scale}" if metric == LOSS else title)
            if metric == LOSS and view.loss_scale == "log":
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_locator(ticker.LogLocator(subs=(2, 3, 5)))
                axes.yaxis.set_minor_formatter("{x:g}")
            axes.grid(alpha=0.3)
        panels[0].set(xlim=view.xlim, ylim=view.ylim)
        panels[-1].set_xlabel("iteration" if unit == "iter" else "epoch")
        panels[-1].xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _draw(axes: Any, line: Line, panel: list[Line], colour: str, several_runs: bool) -> tuple[Any, str] | None:
    """Draw a curve, mark its best point, and return its legend entry.

    The faint current loss behind a running average gets no entry.
    """
    siblings = [other.weights for other in panel if other.run == line.run]
    style = _STYLES.get(line.weights, {}) if len(siblings) > 1 else {}
    points = line.points
    if line.weights == "average" and len(ends := {int(at): (at, loss) for at, loss in points}) >= 10:
        points = list(ends.values())  # the running average restarts with each epoch, so keep only its last value
    points = points[:: math.ceil(len(points) / _MAX_POINTS)]
    (drawn,) = axes.plot(*zip(*points, strict=True), color=colour, marker="." if len(points) < 40 else "", **style)
    if style and line.weights == "current":
        return None
    label = line.weights
    if several_runs:
        name = line.run if len(line.run) <= 28 else "..." + line.run[-25:]
        label = f"{name}, {line.weights}" if len(siblings) > 1 or line.weights == "ema" else name
    if line.metric != LOSS:
        best = history.best(line.metric, list(line.points))  # type: ignore[arg-type]
        axes.plot(best.steps[0], best.value, "o", color=colour, fillstyle="none")
        label += f"\nbest {best.value:.4g} at {best.steps[0]}"
    return drawn, label
