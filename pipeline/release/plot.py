"""Plot a score for the model card: its metrics and the weakest classes, each with its interval."""

from pathlib import Path

from pipeline.core import plotting
from pipeline.core.files import File
from pipeline.evaluation.records import Score

_BLUE, _ORANGE = "#3b6ea5", "#c9662f"


def draw(path: Path, score: Score, smoke_test: bool) -> File:
    """Write the plot to `path`, and return its record."""
    rows = [
        (metric.heading.removesuffix(" accuracy"), value, (low, high), _BLUE)
        for metric, (value, low, high) in score.figures()
    ]
    for weak in score.worst_classes:
        name = _truncated(weak.name.partition(",")[0], 26)
        rows.append((f"{name}, top-1", 100 * weak.top1_correct / weak.images, weak.top1_interval, _ORANGE))
    names, values, intervals, colours = zip(*rows, strict=True)

    with plotting.figure(path, 6.4, 0.85 + 0.26 * len(rows)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(rows)), values, 0.62, color=colours, tick_label=names)
        for row, (value, (low, high)) in enumerate(zip(values, intervals, strict=True)):
            axes.plot([low, high], [row, row], "|-", color="black", linewidth=1, clip_on=False)
            axes.text(102, row, f"{value:.1f}%", verticalalignment="center")
        axes.set(xlim=(0, 100), xlabel="Score in percent, with its 95% interval")
        axes.invert_yaxis()
        title = (
            f"{score.images:,} {'training ' if score.training_photos else ''}photos of {_truncated(score.dataset, 50)}"
        )
        figure.suptitle(f"Smoke test: {title}" if smoke_test else title, fontsize=10)
    return File.at(path)


def _truncated(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
