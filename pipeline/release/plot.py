"""Draw the pictures of a model card."""

from pathlib import Path

import numpy as np

from pipeline.core import plotting
from pipeline.core.files import File
from pipeline.evaluation.records import Score
from pipeline.release.class_results import ClassResults
from pipeline.release.thresholds import Curves
from pipeline.sources.timm_results import Standing

_BLUE, _ORANGE, _GREY = "#3b6ea5", "#c9662f", "#b4bcc6"
_MAX_NAMED = 40  # A larger confusion matrix has the classes' numbers on its axes.


def trade_off(path: Path, curves: Curves, score: Score, smoke_test: bool) -> File:
    """Plot what each threshold gains and costs."""
    with plotting.figure(path, 6.4, 2.7) as figure:
        axes = figure.subplots()
        for (title, values), colour, style in zip(curves.lines.items(), (_BLUE, _ORANGE), ("-", "--"), strict=True):
            axes.plot(curves.thresholds, values, style, color=colour, label=title, clip_on=False)
        axes.set(ylim=(0, 100), xlabel=curves.axis, ylabel="Percent")
        axes.margins(x=0)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        axes.set_title(_photos(score, smoke_test), fontsize=10, pad=10)
    return File.at(path)


def confusion(path: Path, results: ClassResults, names: tuple[str, ...], score: Score, smoke_test: bool) -> File:
    """Plot the confusion matrix, with each row in percent of that class's photos."""
    counts = np.array(results.matrix())
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    with plotting.figure(path, 7.2, 6.4) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=100), label="Percent of the class", shrink=0.6)
        if len(names) <= _MAX_NAMED:  # The number also stands for a name whose script the font lacks.
            ticks = [f"{_truncated(name, 20)} ({index})" for index, name in enumerate(names)]
            axes.set_xticks(range(len(names)), ticks, rotation=90, fontsize=7)
            axes.set_yticks(range(len(names)), ticks, fontsize=7)
        axes.set(xlabel="The model's answer", ylabel="True class")
        axes.set_title(_photos(score, smoke_test), fontsize=10)
    return File.at(path)


def relatives(path: Path, standing: Standing) -> File:
    """Plot the published top-1 of a model and of its family against their sizes."""
    own = standing.own
    same = [row for row in standing.relatives if row.architecture == own.architecture]
    groups = (
        ([row for row in standing.relatives if row not in same], "Its relatives in timm", _GREY, "o", 16),
        (same, f"Other weights for {_truncated(own.architecture, 36)}", _BLUE, "o", 16),
        ([own], "This model", _ORANGE, "*", 170),
    )
    with plotting.figure(path, 6.4, 3.2) as figure:
        axes = figure.subplots()
        for rows, title, colour, marker, size in (group for group in groups if group[0]):
            sizes, scores = [row.parameters for row in rows], [row.top1 for row in rows]
            axes.scatter(sizes, scores, size, colour, marker=marker, label=title, linewidths=0, zorder=2)
        axes.set(xlabel="Parameters, in millions", ylabel="Top-1, in percent")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25)
        axes.legend(loc="best", framealpha=0.9, reverse=True)
        axes.set_title("Accuracy on ImageNet-1k validation, as timm publishes it", fontsize=10)
    return File.at(path)


def _photos(score: Score, smoke_test: bool) -> str:
    title = f"{score.images:,} {'training ' if score.training_photos else ''}photos of {_truncated(score.dataset, 50)}"
    return f"Smoke test: {title}" if smoke_test else title


def _truncated(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
