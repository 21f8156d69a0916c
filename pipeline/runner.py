"""The ordered stage table, and the loop that runs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline import preflight
from pipeline.errors import HubshipError, InputError, VerificationError, reporting_file_errors
from pipeline.evaluation import prediction_file, statistics
from pipeline.photos import catalog
from pipeline.progress import log
from pipeline.recipe import Recipe
from pipeline.records import (
    Built,
    Configured,
    Evaluated,
    Evaluation,
    Fetched,
    Model,
    Published,
    Record,
    Result,
    Verified,
)
from pipeline.sources import any_model
from pipeline.workdir import Cache


@dataclass(frozen=True)
class Stage:
    name: str  # of its module in `pipeline.stages`
    takes: str  # fields of the plan, and earlier stages' records; together they are its cache key
    returns: type[Record]
    cached: bool = True  # a cached stage also gets an empty folder to write to
    gate: Callable[[dict[str, Any]], None] | None = None  # judges the record, cached or not


def _accuracy_gate(known: dict[str, Any]) -> None:
    known["gate"] = statistics.gate(known["evaluate"].score, known["recipe"].evaluate.expect_top1)
    statistics.enforce(known["gate"])


EVALUATE = Stage("evaluate", "cache convert sample device precision", Evaluated, gate=_accuracy_gate)
STAGES = (
    Stage("fetch", "source", Fetched),
    Stage("configure", "source", Configured),
    Stage("convert", "source fetch configure", Model),
    Stage("verify", "source fetch convert device", Verified),
    EVALUATE,
    Stage("card", "cache recipe source sample output fetch configure convert verify evaluate", Built, cached=False),
    Stage("publish", "cache source destination card", Published, cached=False),
)


def release(name: str, recipe: Recipe, *, until: str | None, refresh: bool) -> Result:
    """Run the stages for one source. A failure carries the result so far."""
    known = _settings(recipe, refresh)
    try:
        with reporting_file_errors():
            known |= vars(preflight.plan(name, recipe, known["cache"], _stages_after(until)))
            for stage in STAGES:
                if stage.name in known["skipped"]:
                    known[stage.name] = None
                else:
                    _run(stage, known)
    except HubshipError as error:
        if isinstance(error, VerificationError):
            known["verify"] = error.verified
        error.result = _result(name, recipe, known, error)
        raise
    return _result(name, recipe, known, None)


def evaluate(name: str, recipe: Recipe, *, labels: str | None, predictions: Path | None, refresh: bool) -> Evaluation:
    """Run the evaluate stage alone, on any model. A failed gate carries the result."""
    known = _settings(recipe, refresh)
    with reporting_file_errors():
        if predictions:
            prediction_file.require_writable(predictions)
        dataset = catalog.locate(recipe.evaluate, known["cache"])
        found = any_model.locate(name, recipe.fetch.revision, known["cache"])
        known["convert"] = found.model.model_copy(update={"label_set": labels})
        known["sample"] = preflight.choose_photos(dataset, recipe, known["cache"])
        _run(replace(EVALUATE, gate=None), known)
        if predictions:
            prediction_file.write(predictions, known["evaluate"].predictions)

    score = known["evaluate"].score
    gate = statistics.gate(score, recipe.evaluate.expect_top1)
    result = Evaluation(ok=True, model=found.name, revision=found.revision, gate=gate, **dict(score))
    try:
        statistics.enforce(gate)
    except HubshipError as error:
        error.result = result.model_copy(update={"ok": False, "error": error.failure()})
        raise
    return result


def _settings(recipe: Recipe, refresh: bool) -> dict[str, Any]:
    cache = Cache(refresh=refresh)
    return {"cache": cache, "recipe": recipe, "device": recipe.device, "precision": recipe.evaluate.precision}


def _stages_after(until: str | None) -> dict[str, str]:
    names = [stage.name for stage in STAGES]
    if until is not None and until not in names:
        raise InputError(f"There is no stage named {until}.", f"Give --until one of: {', '.join(names)}.")
    return dict.fromkeys(names[names.index(until) + 1 :], f"the run stops after {until}") if until else {}


def _run(stage: Stage, known: dict[str, Any]) -> None:
    inputs = {name: known[name] for name in stage.takes.split()}

    def work(*folder: Path) -> Any:
        log.info("%s ...", stage.name)
        # Imported only now, so that a cached run never imports torch.
        return import_module(f"pipeline.stages.{stage.name}").run(*folder, **inputs)

    known[stage.name] = known["cache"].step(stage.name, inputs, stage.returns, work) if stage.cached else work()
    if stage.gate:
        stage.gate(known)


def _result(name: str, recipe: Recipe, known: dict[str, Any], error: HubshipError | None) -> Result:
    source, evaluated, built = known.get("source"), known.get("evaluate"), known.get("card")
    return Result(
        ok=error is None,
        source=source.name if source else name,
        revision=source and source.revision,
        format=source and "transformers",
        folder=built and built.folder,
        verify=known.get("verify"),
        evaluate=evaluated and evaluated.score,
        smoke_test=bool(evaluated and recipe.evaluate.is_smoke_test(evaluated.score.images)),
        gate=known.get("gate"),
        publish=known.get("publish"),
        skipped=known.get("skipped", {}),
        error=error.failure() if error else None,
    )
