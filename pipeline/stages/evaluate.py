"""Scores the files of the release on the chosen photos."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFIG
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import statistics
from pipeline.evaluation.records import Evaluated, Gate, Sample
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.sources import timm_results
from pipeline.stages import evidence
from pipeline.stages.state import State, cached
from pipeline.targets.base import Target


def run(state: State) -> Evaluated:
    """Return the score and the predictions of the release."""
    assert state.plan.sample
    return score(scored_model(state), state.plan.sample, state.plan.recipe, state.cache)


def scored_model(state: State) -> ModelFiles:
    """Return the files of the release, marked as a backbone's if their config could pass for a classifier's."""
    head = state.model_source.labels
    return state.released_model.model_copy(update={"head": None if head.are_known else head})


def score(model: ModelFiles, sample: Sample, recipe: Recipe, cache: Cache) -> Evaluated:
    """Score any model. The `evaluate` and `verify` commands call this, and so share the stage's cache."""
    inputs = cache, model, sample, recipe.device, recipe.evaluate.precision
    return cached(cache, "evaluate", Evaluated, _score, *inputs)


def score_export(
    model: ModelFiles, target: Target, folder: Path, files: Mapping[str, File], sample: Sample, cache: Cache
) -> Evaluated:
    """Score the export's `files` in `folder`, under the settings of `model`. The `evaluate` command does too."""
    settings = {name: file for name, file in model.files.items() if name.endswith(CONFIG)}
    key = [target.name, files, model.model_copy(update={"files": settings}), sample]

    def run(work: Path) -> Evaluated:
        log.info("  scoring %s ...", target.name)
        return target.score(work, cache, model, folder, sample)

    return cache.step("evaluate-export", key, Evaluated, run)


def verdict(state: State) -> Gate | None:
    """Return how the score compares with the expected one, if there are both."""
    if not (evaluated := state.get(Evaluated)):
        return None
    published = timm_results.of(state.plan.source)
    return statistics.gate(
        evaluated.score, state.plan.recipe.evaluate.expect_top1, published.top1 if published else None
    )


def require_accuracy(state: State) -> None:
    """Stop the release if its score is significantly below the expected one or the log's, or no better than chance."""
    statistics.enforce(verdict(state))
    evidence.require_plausible(state)


def _score(work: Path, cache: Cache, model: ModelFiles, sample: Sample, device: str, precision: str) -> Evaluated:
    from pipeline.evaluation import evaluator

    return evaluator.score(work, cache, model, sample, device, precision)
