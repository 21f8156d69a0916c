"""The ordered stage table, and the loop that runs it."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline import preflight
from pipeline.errors import HubshipError, InputError, VerificationError
from pipeline.progress import log
from pipeline.recipe import Recipe
from pipeline.records import Built, Configured, Converted, Evaluated, Fetched, Published, Record, Result, Verified
from pipeline.workdir import Cache


@dataclass(frozen=True)
class Stage:
    name: str  # of its module in `pipeline.stages`
    takes: str  # fields of the plan, and earlier stages' records; together they are its cache key
    returns: type[Record]
    cached: bool = True  # a cached stage also gets an empty folder to write to


STAGES = (
    Stage("fetch", "source", Fetched),
    Stage("configure", "source", Configured),
    Stage("convert", "source fetch configure", Converted),
    Stage("verify", "source fetch convert device", Verified),
    Stage("evaluate", "source convert sample device", Evaluated),
    Stage("card", "recipe source sample output fetch configure convert verify evaluate", Built, cached=False),
    Stage("publish", "cache recipe source destination evaluate card", Published, cached=False),
)


def release(name: str, recipe: Recipe, *, until: str | None, refresh: bool) -> Result:
    """Run the stages for one source. A failure carries the result so far."""
    known: dict[str, Any] = {"cache": Cache(refresh=refresh), "recipe": recipe, "device": recipe.device}
    try:
        try:
            known |= vars(preflight.plan(name, recipe, known["cache"], _stages_after(until)))
            for stage in STAGES:
                known[stage.name] = None if stage.name in known["skipped"] else _run(stage, known)
        except OSError as error:
            raise InputError(
                f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.",
                "Check the path, its permissions and the free space. --out and PIPELINE_CACHE move what is written.",
            ) from error
    except HubshipError as error:
        if isinstance(error, VerificationError):
            known["verify"] = error.verified
        error.result = _result(name, recipe, known, error)
        raise
    return _result(name, recipe, known, None)


def _stages_after(until: str | None) -> dict[str, str]:
    names = [stage.name for stage in STAGES]
    if until is not None and until not in names:
        raise InputError(f"There is no stage named {until}.", f"Give --until one of: {', '.join(names)}.")
    return dict.fromkeys(names[names.index(until) + 1 :], f"the run stops after {until}") if until else {}


def _run(stage: Stage, known: dict[str, Any]) -> Record:
    inputs = {name: known[name] for name in stage.takes.split()}

    def work(*folder: Path) -> Any:
        log.info("%s ...", stage.name)
        # Imported only now, so that a cached run never imports torch.
        return import_module(f"pipeline.stages.{stage.name}").run(*folder, **inputs)

    record: Record = known["cache"].step(stage.name, inputs, stage.returns, work) if stage.cached else work()
    return record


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
        publish=known.get("publish"),
        skipped=known.get("skipped", {}),
        error=error.failure() if error else None,
    )
