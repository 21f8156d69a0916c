"""Plot a comparison: the difference with its interval, and the classes that changed most."""

import tempfile
from pathlib import Path

from pipeline.core import plotting
from pipeline.evaluation.comparison import wording
from pipeline.evaluation.comparison.records import Paired

_MAX_CLASSES = 6  # of those that lose most, and again of those that gain most
_COLOURS = {"better": "#3b6ea5", "worse": "#c9662f", "same": "#666666"}


def as_svg(paired: Paired) -> bytes:
    """Return the plot. In an SVG the browser draws the names, so they may be in any script."""
    losing = [one for one in paired.classes if one.worse >= one.better]
    shown = losing[:_MAX_CLASSES] + list(paired.classes[len(losing) :][-_MAX_CLASSES:])
    heights = [0.5, *([0.2 + 0.22 * len(shown)] if shown else [])]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plot.svg")
        with plotting.figure(path, 7.5, sum(heights) + 0.6 * len(heights)) as figure:
            top, *others = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
            top.plot(paired.interval, [0, 0], "|-", color=_COLOURS[paired.verdict], markersize=10)
            top.plot(paired.difference, 0, "o", color=_COLOURS[paired.verdict])
            reach = 1.1 * max(1, *map(abs, paired.interval))
            top.set(xlim=(-reach, reach), xlabel="B minus A in points, with its 95% interval")
            top.set_yticks([0], [paired.metric_title])
            for axes in others:
                places, names = range(len(shown)), [wording.shortened(one.name, 28) for one in shown]
                axes.barh(places, [-one.worse for one in shown], 0.7, color=_COLOURS["worse"], tick_label=names)
                axes.barh(places, [one.better for one in shown], 0.7, color=_COLOURS["better"])
                reach = 1.1 * max(max(one.better, one.worse) for one in shown)
                axes.set(
                    xlim=(-reach, reach),
                    ylim=(len(shown) - 0.4, -0.6),
                    xlabel="Photos that B loses and gains, in the classes that changed most",
                )
                axes.locator_params("x", integer=True)
            for axes in (top, *others):
                axes.axvline(0, color="black", linewidth=0.8)
        return path.read_bytes()
