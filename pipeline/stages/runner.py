"""The ordered stage table, and the loop that runs it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from pipeline.checks.records import VerificationError, Verified
from pipeline.commands.records import Evaluation
from pipeline.core import cache as workdir
from pipeline.core import housekeeping, machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, HubshipError, InputError, reporting_file_errors
from pipeline.core.progress import log, stop_if_interrupted
from pipeline.core.records import Record
from pipeline.evaluation import prediction_file, statistics
from pipeline.evaluation.records import Evaluated
from pipeline.hub import download
from pipeline.models.records import Configured, ModelFiles
from pipeline.recipe import Recipe
from pipeline.release.publishing import publisher, rules
from pipeline.release.publishing.access import Account
from pipeline.release.records import Built, Delivery
from pipeline.sources import origin, own
from pipeline.sources.records import Fetched
from pipeline.stages import preflight
from pipeline.stages.records import Result
from pipeline.targets.records import Exported

type Known = dict[str, Any]  # settings, the plan's fields, and each finished stage's record under its name


@dataclass(frozen=True)
class Stage:
    name: str
    takes: str  # names in `Known`; together they are its cache key
    returns: type[Record]
    cached: bool = True  # a cached stage also gets an empty folder to write to
    gate: Callable[[Known], None] | None = None  # judges the record, cached or not
    module: str | None = None  # in `pipeline.stages`, where that has another name


def _licence_gate(known: Known) -> None:
    known["license"] = rules.licence(known["fetch"].license, known["recipe"].card)
    rules.require_licence(known["license"], known["audience"])


def _export_gate(known: Known) -> None:
    for check in known["export"].checks if known["export"] else ():
        if not check.ok:
            raise CheckError(
                f"The {check.format} export is not the verified model: {check.detail}.",
                f"Nothing was published. Leave --export {check.format} out, or keep its weights in fp32.",
            )


def _accuracy_gate(known: Known) -> None:
    known["gate"] = statistics.gate(known["evaluate"].score, known["recipe"].evaluate.expect_top1)
    statistics.enforce(known["gate"])


_FETCH = Stage("fetch", "source offline", Fetched, gate=_licence_gate)
_PUBLISH = Stage("publish", "cache account destination card", Delivery, cached=False)
EVALUATE = Stage("evaluate", "cache convert sample device precision", Evaluated, gate=_accuracy_gate)
_ON_THE_CARD = "recipe versions source license output fetch verify"
STAGES = (
    _FETCH,
    Stage("configure", "source", Configured),
    Stage("convert", "source fetch configure", ModelFiles),
    Stage("verify", "source fetch convert device", Verified),
    Stage("export", "source fetch convert sample exports", Exported, gate=_export_gate),
    EVALUATE,
    Stage("card", f"{_ON_THE_CARD} cache sample configure convert export evaluate gate", Built, cached=False),
    _PUBLISH,
)
# An existing ncnn model is released as it is.
NCNN_STAGES = (
    _FETCH,
    Stage("verify", "source fetch", Verified, module="ncnn_verify"),
    Stage("card", _ON_THE_CARD, Built, cached=False, module="ncnn_card"),
    _PUBLISH,
)


def release(name: str, recipe: Recipe, account: Account, *, until: str | None, refresh: bool) -> Result:
    """Run the stages for one source."""
    with reporting_file_errors(), housekeeping.in_use():
        return finish(start(name, recipe, account, until=until, refresh=refresh, device=recipe.device))


def start(name: str, recipe: Recipe, account: Account, *, until: str | None, refresh: bool, device: str) -> Known:
    known: Known = settings(recipe, refresh) | {"name": name, "account": account, "gate": None}
    with carrying_the_result(known):
        known |= vars(preflight.plan(name, recipe, known["cache"], _stages_after(until), account, device))
    return known


def finish(known: Known) -> Result:
    with carrying_the_result(known):
        run_stages(NCNN_STAGES if known["source"].format == "ncnn" else STAGES, known)
    return _result(known, None)


def run_stages(stages: Iterable[Stage], known: Known) -> None:
    """A stage whose record is known already is only judged."""
    for stage in stages:
        stop_if_interrupted()
        if stage.name in known.get("skipped", ()):
            known[stage.name] = None
            continue
        if stage.name not in known:
            known[stage.name] = _run(stage, known)
        if stage.gate:
            stage.gate(known)


@contextmanager
def carrying_the_result(known: Known) -> Iterator[None]:
    """A failure says how far the run got."""
    try:
        with reporting_file_errors(), machine_failures.reported():
            yield
    except HubshipError as error:
        if isinstance(error, VerificationError):
            known["verify"] = error.verified
        error.result = _result(known, error)
        raise


def evaluate(name: str, recipe: Recipe, *, labels: str | None, predictions: Path | None, refresh: bool) -> Evaluation:
    """Run the evaluate stage alone, on any model. A failed gate carries the result."""
    known = settings(recipe, refresh)
    with reporting_file_errors(), housekeeping.in_use():
        if predictions:
            prediction_file.require_writable(predictions)
        dataset = preflight.locate_dataset(recipe, known["cache"])
        found = origin.pin(own.identify_model(name, known["cache"]), recipe.fetch.revision)
        given = {"label_set": labels, "resolution": recipe.configure.resolution}
        known["convert"] = origin.cached_files(found, known["cache"]).model_copy(update=given)
        known["sample"] = preflight.choose_photos(dataset, recipe, known["cache"])
        run_stages([replace(EVALUATE, gate=None)], known)
        if predictions:
            prediction_file.write(predictions, known["evaluate"].predictions)

    score = known["evaluate"].score
    gate = statistics.gate(score, recipe.evaluate.expect_top1)
    result = Evaluation(
        ok=True, model=name if found.local else found.id, revision=found.revision, gate=gate, **dict(score)
    )
    try:
        statistics.enforce(gate)
    except HubshipError as error:
        error.result = result.model_copy(update={"ok": False, "error": error.failure()})
        raise
    return result


def settings(recipe: Recipe, refresh: bool) -> Known:
    return {
        "cache": Cache(refresh=refresh),
        "recipe": recipe,
        "device": recipe.device,
        "exports": recipe.export,
        "precision": recipe.evaluate.precision,
        "versions": workdir.versions(),
        "offline": constants.is_offline_mode(),
    } | ({} if recipe.export.formats else {"export": None})


def _stages_after(until: str | None) -> dict[str, str]:
    names = [stage.name for stage in STAGES]
    if until is not None and until not in names:
        raise InputError(f"There is no stage named {until}.", f"Give --until one of: {', '.join(names)}.")
    return dict.fromkeys(names[names.index(until) + 1 :], f"the run stops after {until}") if until else {}


def _run(stage: Stage, known: Known) -> Any:
    inputs = {name: known[name] for name in stage.takes.split()}
    ran = False

    def work(*folder: Path) -> Any:
        nonlocal ran
        ran = True
        log.info("%s ...", stage.name)
        # Imported only now, so that a cached run never imports torch.
        return import_module(f"pipeline.stages.{stage.module or stage.name}").run(*folder, **inputs)

    record = known["cache"].step(stage.name, inputs, stage.returns, work) if stage.cached else work()
    if not ran:
        log.info("%s: cached", stage.name)
    return record


def _result(known: Known, error: HubshipError | None) -> Result:
    source, evaluated, built, delivery = map(known.get, ("source", "evaluate", "card", "publish"))
    previewed = {"publish": publisher.DRY_RUN} if "publish" in known and known["recipe"].publish.dry_run else {}
    return Result(
        ok=error is None,
        source=source.id if source else download.shown(known["name"]),
        revision=source and source.revision,
        format=source and source.format,
        format_reason=source and source.reason,
        training=source and source.training,
        blend=source and source.blend,
        notes=(*(source.notes if source else ()), *filter(None, [built and known["replaced"]])),
        folder=built and built.folder,
        verify=known.get("verify"),
        export=exported.checks if (exported := known.get("export")) else None,
        evaluate=evaluated and evaluated.score,
        smoke_test=bool(evaluated and known["recipe"].evaluate.is_smoke_test(evaluated.score.images)),
        gate=known["gate"],
        publish=delivery and delivery.published,
        changes=delivery and delivery.changes,
        skipped=previewed | known.get("skipped", {}),
        error=error.failure() if error else None,
    )
