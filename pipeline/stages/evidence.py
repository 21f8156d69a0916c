"""Holds the score of a user's model to chance and to its training log, and lets that score back the assumptions."""

from pathlib import Path

from pipeline.core.errors import CheckError
from pipeline.core.filenames import CONFIG
from pipeline.core.records import Record
from pipeline.evaluation.records import Evaluated, Judgement
from pipeline.sources.records import Assumption
from pipeline.stages.state import State


class _Diagnosis(Record):
    cause: str


def require_plausible(state: State) -> None:
    """Stop the release if its score shows that the names, the pixels or the network are not the trained ones."""
    source, recipe, evaluated = state.model_source, state.plan.recipe, state[Evaluated]
    is_timms_own = source.is_tag and not recipe.configure.labels  # timm's registry states all of these.
    if is_timms_own or recipe.evaluate.harder_photos or not source.labels.are_known:
        return
    if not (judged := _judgement(state)).shortfall:
        return
    unexplained = (
        "Neither another class order nor a usual preprocessing explains it. Check --labels, --arch and the recipe."
    )
    raise CheckError(
        f"{judged.metric.heading} of {judged.value:.1f}% on {evaluated.score.images:,} photos of "
        f"{evaluated.score.dataset} {judged.shortfall}.",
        f"{_likely_cause(state) or unexplained}\n"
        "If these photos really are harder than the run's, give --harder-photos.",
    )


def assumptions(state: State) -> tuple[Assumption, ...]:
    """Return the source's assumptions. A score that beats chance and agrees with the log backs them all."""
    source, evaluated = state.plan.source, state.get(Evaluated)
    if not evaluated or all(assumption.evidence for assumption in source.assumptions):
        return source.assumptions
    if (judged := _judgement(state)).shortfall or not judged.beats_chance:
        return source.assumptions
    photos = f"{evaluated.score.images:,} {'training ' if evaluated.score.training_photos else ''}photos"
    agreeing = "" if judged.logged is None else f", where the log has {judged.logged:.4g}%"
    evidence = f"{judged.metric.title} is {judged.value:.1f}% on {photos}{agreeing}"
    return tuple(one.model_copy(update={"evidence": one.evidence or evidence}) for one in source.assumptions)


def _judgement(state: State) -> Judgement:
    source, evaluated = state.model_source, state[Evaluated]
    logged = {} if state.plan.recipe.evaluate.harder_photos else source.logged

    def judge(work: Path) -> Judgement:
        from pipeline.evaluation import plausibility

        return plausibility.judge(evaluated, source.task, logged)

    return state.cache.step(
        "judgement", [evaluated.outcomes, evaluated.score.available, source.labels, logged], Judgement, judge
    )


def _likely_cause(state: State) -> str:
    source, sample, evaluated = state.model_source, state.plan.sample, state[Evaluated]
    # The files of a Ray worker have moved, so their folder is where they are now.
    model = state.released_model.model_copy(update={"folder": state.released_model.files[CONFIG].path.parent})

    def diagnose(work: Path) -> _Diagnosis:
        from pipeline.evaluation import diagnosis

        assert sample
        device = state.plan.recipe.device
        return _Diagnosis(cause=diagnosis.likely_cause(model, source.task, sample, evaluated, source.logged, device))

    return state.cache.step("diagnosis", [model, sample, evaluated.outcomes, source.logged], _Diagnosis, diagnose).cause
