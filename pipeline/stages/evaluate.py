"""Scores the files of the release on the chosen photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline import targets, tasks
from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFIG
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import statistics
from pipeline.evaluation.records import FEWEST_FOR_A_FIRST_PASS, Evaluated, Gate, Precedent, Sample
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.sources import timm_results
from pipeline.stages import evidence
from pipeline.stages.state import State, cached
from pipeline.targets.base import Known, Target, explaining
from pipeline.targets.records import Exported, Exports


def run(state: State) -> Evaluated:
    """Return the score and the predictions of the release."""
    return of_release(state, (state.get(Exports) or Exports()).each)


def of_release(state: State, exports: Sequence[Exported], known: Mapping[str, Known] | None = None) -> Evaluated:
    """Score the release. If it has an export that equals its weights, that one's score serves as the first pass."""
    sample, model, precedent = state.plan.sample, scored_model(state), None
    assert sample
    if export := next((one for one in exports if targets.named(one.check.format).is_first_pass), None):
        precedent = Precedent(evaluated=of_export(state, export, exports, known or {}), model=model)
    return score(model, sample, state.plan.recipe, state.cache, precedent)


def of_export(state: State, export: Exported, each: Sequence[Exported], known: Mapping[str, Known]) -> Evaluated:
    """Score one of the release's exports. `known` holds, by target, the outputs that their checks have computed."""
    assert state.plan.sample
    target = targets.named(export.check.format)
    files = next(one.files for one in each if target.main_file in one.files)
    with explaining(target):
        return score_export(
            scored_model(state), target, export.folder, files, state.plan.sample, state.cache, known.get(target.name)
        )


def scored_model(state: State) -> ModelFiles:
    """Return the files of the release, marked as a backbone's if their config could pass for a classifier's."""
    head = state.model_source.labels
    return state.released_model.model_copy(update={"head": None if head.are_known else head})


def score(
    model: ModelFiles, sample: Sample, recipe: Recipe, cache: Cache, precedent: Precedent | None = None
) -> Evaluated:
    """Score any model. The `evaluate` and `verify` commands call this, and so share the stage's cache."""
    inputs = cache, model, sample, recipe.device, recipe.evaluate.precision, usable(precedent, recipe)
    return cached(cache, "evaluate", Evaluated, _score, *inputs)


def usable(precedent: Precedent | None, recipe: Recipe) -> Precedent | None:
    """Return the precedent, unless the recipe or the score leaves no room for a first pass."""
    if not precedent or recipe.evaluate.precision != "auto":
        return None
    score = precedent.evaluated.score
    return None if tasks.known()[score.task].needs_all_outputs or score.images < FEWEST_FOR_A_FIRST_PASS else precedent


def score_export(
    model: ModelFiles,
    target: Target,
    folder: Path,
    files: Mapping[str, File],
    sample: Sample,
    cache: Cache,
    known: Known | None = None,
) -> Evaluated:
    """Score the export's `files` in `folder`, under the settings of `model`. The `evaluate` command does too."""
    settings = {name: file for name, file in model.files.items() if name.endswith(CONFIG)}
    key = [target.name, files, model.model_copy(update={"files": settings}), sample]

    def run(work: Path) -> Evaluated:
        log.info("  scoring %s ...", target.name)
        return target.score(work, cache, model, folder, sample, known or {})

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


def _score(
    work: Path,
    cache: Cache,
    model: ModelFiles,
    sample: Sample,
    device: str,
    precision: str,
    precedent: Precedent | None,
) -> Evaluated:
    from pipeline.evaluation import evaluator

    return evaluator.score(work, cache, model, sample, device, precision, precedent=precedent)
