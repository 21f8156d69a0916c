"""Holds the score of a user's model to chance and to its training log, and lets that score back the assumptions."""

from pathlib import Path

from pipeline.core.errors import CheckError
from pipeline.core.filenames import CONFIG
from pipeline.core.records import Record
from pipeline.evaluation import plausibility
from pipeline.evaluation.records import Evaluated
from pipeline.sources.records import Assumption
from pipeline.stages.state import State


class _Diagnosis(Record):
    cause: str


def require_plausible(state: State) -> None:
    """Stop the release if its score shows that the names, the pixels or the network are not the trained ones."""
    source, recipe, sample, evaluated = state.plan.source, state.plan.recipe, state.plan.sample, state[Evaluated]
    is_timms_own = source.is_tag and not recipe.configure.labels  # timm's registry states all of these.
    if is_timms_own or recipe.evaluate.harder_photos or not sample or evaluated.score.model_classes < 2:
        return
    expected, answers = (
        plausibility.expectation(evaluated, source.logged_top1),
        plausibility.answers_of(evaluated, sample),
    )
    if not (shortfall := expected.shortfall(answers)):
        return
    # The files of a Ray worker have moved, so their folder is where they are now.
    model = state.released_model.model_copy(update={"folder": state.released_model.files[CONFIG].path.parent})

    def diagnose(work: Path) -> _Diagnosis:
        from pipeline.evaluation import diagnosis

        return _Diagnosis(
            cause=diagnosis.likely_cause(model, sample, answers, expected, "auto" if recipe.device != "cpu" else "cpu")
        )

    cause = state.cache.step("diagnosis", [model, sample, evaluated.predictions, expected], _Diagnosis, diagnose).cause
    unexplained = (
        "Neither another class order nor a usual preprocessing explains it. Check --labels, --arch and the recipe."
    )
    raise CheckError(
        f"Top-1 of {evaluated.score.top1:.1f}% on {sample.size:,} photos of {sample.dataset.name} {shortfall}.",
        f"{cause or unexplained}\nIf these photos really are harder than the run's, give --harder-photos.",
    )


def assumptions(state: State) -> tuple[Assumption, ...]:
    """Return the source's assumptions. A score that beats chance and agrees with the log backs them all."""
    source, sample, evaluated = state.plan.source, state.plan.sample, state.get(Evaluated)
    if not (evaluated and sample) or all(assumption.evidence for assumption in source.assumptions):
        return source.assumptions
    logged = None if state.plan.recipe.evaluate.harder_photos else source.logged_top1
    expected, answers = plausibility.expectation(evaluated, logged), plausibility.answers_of(evaluated, sample)
    if expected.shortfall(answers) or not expected.beats_chance(answers):
        return source.assumptions
    agreeing = "" if expected.logged is None else f", where the log has {expected.logged:.4g}%"
    evidence = f"top-1 is {evaluated.score.top1:.1f}% on {sample.size:,} photos{agreeing}"
    return tuple(one.model_copy(update={"evidence": one.evidence or evidence}) for one in source.assumptions)
