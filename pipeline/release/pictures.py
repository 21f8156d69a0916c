"""Decide which pictures a card has, and get them through the cache, so that a cached run imports no plotting."""

from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFUSION, PLOT, RELATIVES
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.evaluation.records import Evaluated
from pipeline.release import class_results
from pipeline.release.class_results import ClassResults
from pipeline.sources import timm_results
from pipeline.sources.source import ModelSource, Source
from pipeline.sources.timm_results import Standing
from pipeline.tasks.base import Task


class Drawn(Record):
    """The pictures of a score by their names, and the results per class that were counted for them."""

    files: dict[str, File]
    class_results: ClassResults | None


def names(source: Source, *, scored: bool) -> list[str]:
    """Return the names of the pictures that a release of this source will have."""
    found = [RELATIVES] if timm_results.of(source) else []
    if scored and isinstance(source, ModelSource):
        found += [PLOT, CONFUSION] if class_results.has_picture(source.task) else [PLOT]
    return found


def of_score(evaluated: Evaluated, task: Task, cache: Cache, *, smoke_test: bool) -> Drawn:
    """Return the pictures of a score."""

    def draw(work: Path) -> Drawn:
        from pipeline.evaluation import outcome_file
        from pipeline.release import plot, thresholds

        score, outcomes = evaluated.score, outcome_file.read(evaluated)
        files = {PLOT: plot.trade_off(work / PLOT, thresholds.curves(task, outcomes), score, smoke_test)}
        if (results := class_results.count(task, outcomes)) and class_results.has_picture(task):
            files[CONFUSION] = plot.confusion(work / CONFUSION, results, task.labels.names, score, smoke_test)
        return Drawn(files=files, class_results=results)

    return cache.step("plot", [evaluated.score, evaluated.outcomes.sha256, task.labels, smoke_test], Drawn, draw)


def of_standing(standing: Standing, cache: Cache) -> dict[str, File]:
    """Return the picture of a model among its relatives, by its name."""

    def draw(work: Path) -> File:
        from pipeline.release import plot

        return plot.relatives(work / RELATIVES, standing)

    return {RELATIVES: cache.step("relatives", standing, File, draw)}
