"""Runs the stages of one release, and reports how far it got."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pipeline.checks.records import VerificationError, Verified
from pipeline.core import housekeeping, machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, reporting_file_errors
from pipeline.core.progress import stop_if_interrupted
from pipeline.evaluation.records import Evaluated
from pipeline.hub import download
from pipeline.recipe import Recipe
from pipeline.release.publishing import publisher
from pipeline.release.publishing.access import Account
from pipeline.release.publishing.succession import RegressionError
from pipeline.release.records import Built, Delivery
from pipeline.stages import evaluate, evidence, preflight
from pipeline.stages.records import ClassNames, Result
from pipeline.stages.state import State
from pipeline.stages.table import STAGES, Stage
from pipeline.targets.records import Exports


def release(
    name: str, recipe: Recipe, account: Account, *, until: str | None, refresh: bool, once_fetched: Callable[[], None]
) -> Result:
    """Release the source that the user calls `name`. `once_fetched` is called between its downloads and its work."""
    with reporting_file_errors(), housekeeping.in_use():
        state = start(name, recipe, account, until=until, refresh=refresh, device=recipe.device)
        state = advance(state, STAGES[:1])
        once_fetched()
        return _result(advance(state, STAGES[1:]))


def start(name: str, recipe: Recipe, account: Account, *, until: str | None, refresh: bool, device: str) -> State:
    """Plan a release, and return its state before the first stage. `device` is what this machine must have."""
    cache = Cache(refresh=refresh)
    try:
        with reporting_file_errors(), machine_failures.reported():
            return State(preflight.plan(name, recipe, cache, account, until=until, device=device), cache, account)
    except HubshipError as error:
        error.result = Result(ok=False, source=download.redact_url(name), error=error.failure())
        raise


def finish(state: State) -> Result:
    """Run the stages that are left, and return the result."""
    return _result(advance(state, STAGES))


def advance(state: State, stages: Iterable[Stage[Any]]) -> State:
    """Run each stage and then its gate. Of a stage whose output the state already has, only the gate runs."""
    for stage in stages:
        stop_if_interrupted()
        if stage.name in state.plan.skipped:
            continue
        if state.get(stage.output) is None:
            with attaching_the_result(state):
                state = state.adding(stage.run(state))
        if stage.gate:
            with attaching_the_result(state):
                stage.gate(state)
    return state


@contextmanager
def attaching_the_result(state: State) -> Iterator[None]:
    """Give an error the result of the release so far."""
    try:
        with reporting_file_errors(), machine_failures.reported():
            yield
    except HubshipError as error:
        reached = state.adding(error.verified) if isinstance(error, VerificationError) else state
        if isinstance(error, RegressionError):
            reached = state.adding(Delivery(changes=error.changes))
        error.result = _result(reached, error)
        raise


def _result(state: State, error: HubshipError | None = None) -> Result:
    plan, source, names = state.plan, state.plan.source, state.plan.source.class_names()
    evaluated, built, delivery = state.get(Evaluated), state.get(Built), state.get(Delivery)
    previewed = {"publish": publisher.DRY_RUN} if delivery and plan.recipe.publish.dry_run else {}
    return Result(
        ok=error is None,
        source=source.id,
        revision=source.revision,
        format=source.format,
        format_reason=source.reason,
        task=source.task_name,
        training=source.training,
        blend=source.blend,
        notes=(*source.notes, *plan.notes) if built else source.notes,
        assumptions=evidence.assumptions(state),
        classes=ClassNames(count=len(names), first=names[0], last=names[-1]) if names else None,
        folder=built.folder if built else None,
        verify=state.get(Verified),
        export=(state.get(Exports) or Exports()).checks or None,
        ways=(state.get(Exports) or Exports()).ways or None,
        evaluate=evaluated.score if evaluated else None,
        smoke_test=bool(evaluated and plan.recipe.evaluate.is_smoke_test(evaluated.score.images)),
        gate=evaluate.verdict(state),
        publish=delivery.published if delivery else None,
        changes=delivery.changes if delivery else None,
        skipped={**previewed, **plan.skipped},
        error=error.failure() if error else None,
    )
