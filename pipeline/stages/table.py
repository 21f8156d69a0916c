"""The stages of every release, in their order."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.checks.records import Verified
from pipeline.core.records import Record
from pipeline.evaluation.records import Evaluated
from pipeline.models.records import Configured, ModelFiles
from pipeline.release.records import Built, Delivery
from pipeline.sources.records import Fetched
from pipeline.stages import card, configure, convert, evaluate, export, fetch, publish, verify
from pipeline.stages.state import State
from pipeline.targets.records import Exports


@dataclass(frozen=True)
class Stage[Output: Record]:
    """One step of a release. It runs unless the plan holds a reason to skip it."""

    name: str
    output: type[Output]
    run: Callable[[State], Output]
    gate: Callable[[State], None] | None = None  # It raises to stop the release, also if the output was cached.


# The outputs of these stages are cached, and with --ray a worker computes them.
COMPUTING = (
    Stage("fetch", Fetched, fetch.run, gate=fetch.require_licence),
    Stage("configure", Configured, configure.run),
    Stage("convert", ModelFiles, convert.run),
    Stage("verify", Verified, verify.run),
    Stage("export", Exports, export.run, gate=export.require_agreement),
    Stage("evaluate", Evaluated, evaluate.run, gate=evaluate.require_accuracy),
)
STAGES = (*COMPUTING, Stage("card", Built, card.run), Stage("publish", Delivery, publish.run))
