"""Measures each way to run a released model on the same photos: Transformers, the source in timm, and the exports."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline import targets
from pipeline.core.filenames import WEIGHTS
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation.records import Evaluated, Precedent
from pipeline.models.records import ModelFiles
from pipeline.sources.records import Fetched
from pipeline.stages import evaluate
from pipeline.stages.state import State
from pipeline.targets.base import Known
from pipeline.targets.records import Exported, Exports, Way


class _Paired(Record):
    """A way's score beside the release's own, on the photos that both have."""

    metrics: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    images: int | None = None
    changed: int | None = None
    drop: float | None = None


class _Latency(Record):
    ms: float


def measured(state: State, each: Sequence[Exported], known: Mapping[str, Known]) -> Exports:
    """Return the exports with their scores and their verdicts under `--max-drop`, and the table of all ways.

    `known` holds, by target, the outputs that the exports' checks have computed in this process.
    """
    reference = None if "evaluate" in state.plan.skipped else evaluate.of_release(state, each, known)
    ways, judged = _in_pytorch(state, reference), []
    for export in each:
        check, target = export.check, targets.named(export.check.format)
        paired = _paired(state, reference, evaluate.of_export(state, export, each, known)) if reference else _Paired()
        changes: dict[str, object] = {"metrics": paired.metrics}
        if target.is_lossy:
            # Without a score, the export's own check has estimated the loss from the errors and the close calls.
            drop, limit = check.drop if paired.drop is None else paired.drop, state.plan.recipe.export.max_drop
            changes |= {"drop": drop, "max_drop": limit, "ok": drop is not None and drop <= limit}
        judged.append(export.model_copy(update={"check": check.model_copy(update=changes)}))
        ways.append(_way(target.name, target.title, check.file, check.bytes or 0, paired, check.latency_ms))
    return Exports(each=tuple(judged), ways=tuple(ways))


def _in_pytorch(state: State, reference: Evaluated | None) -> list[Way]:
    """Return the rows of `pipeline()` with its defaults and, for a source from timm, of that."""
    source, released = state.model_source, evaluate.scored_model(state)
    rows: list[tuple[str, str, str | None, ModelFiles]] = [("transformers", "Transformers", WEIGHTS, released)]
    if source.library == "timm":
        # In timm's format, both libraries run the release's own weights and transform.
        original = state[Fetched].model.model_copy(update={"head": source.labels, "resolution": source.resolution})
        in_release = source.format == "timm"
        rows.append(("timm", "timm", WEIGHTS, released) if in_release else ("timm", "timm, the source", None, original))
    ways = []
    for name, title, file, model in rows:
        paired = _Paired()
        if reference:
            paired = _paired(
                state, reference, reference if source.format == "timm" else _score(state, name, model, reference)
            )
        size = sum(weights.size for name, weights in model.files.items() if not name.endswith(".json"))
        ways.append(_way(name, title, file, size, paired, _latency(state, model)))
    return ways


def _way(name: str, title: str, file: str | None, size: int, paired: _Paired, latency_ms: float | None) -> Way:
    figures = paired.model_dump(exclude={"drop"})
    return Way(name=name, title=title, file=file, bytes=size, latency_ms=latency_ms, **figures)


def _score(state: State, name: str, model: ModelFiles, reference: Evaluated) -> Evaluated:
    """Score a way in PyTorch. For the photos that it sees as the release does, `reference` is its first pass."""
    sample, recipe = state.plan.sample, state.plan.recipe
    assert sample
    precedent = evaluate.usable(Precedent(evaluated=reference, model=evaluate.scored_model(state)), recipe)
    if name == "timm":
        return evaluate.score(model, sample, recipe, state.cache, precedent)
    inputs = model, sample, recipe.device, recipe.evaluate.precision

    def as_pipeline_does(work: Path) -> Evaluated:
        from pipeline.evaluation import evaluator
        from pipeline.models import folders

        log.info("  scoring with the processor that pipeline() takes ...")
        transform = folders.of(model).default_transform()
        return evaluator.score(work, state.cache, *inputs, transform=transform, precedent=precedent)

    return state.cache.step("pipeline", [*inputs, precedent], Evaluated, as_pipeline_does)


def _paired(state: State, reference: Evaluated, other: Evaluated) -> _Paired:
    task = state.model_source.task

    def compare(work: Path) -> _Paired:
        from pipeline.evaluation import outcome_file

        ours, theirs = outcome_file.on_shared_photos(*map(outcome_file.read, (reference, other)))
        differs = (task.decisions(ours) != task.decisions(theirs)).reshape(len(ours.places), -1).any(1)
        leading, value = next(iter(reference.score.metrics.items()))
        drop = round(value - other.score.metrics[leading], 3)
        return _Paired(metrics=other.score.metrics, images=len(differs), changed=int(differs.sum()), drop=drop)

    return state.cache.step("paired", [reference.outcomes, other.outcomes], _Paired, compare)


def _latency(state: State, model: ModelFiles) -> float:
    def measure(work: Path) -> _Latency:
        from pipeline.targets.shared import latency

        return _Latency(ms=latency.of_pytorch(model))

    return state.cache.step("latency", model, _Latency, measure).ms
