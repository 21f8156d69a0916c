"""Writes the verified model for each target, and runs each export in its own runtime against that model."""

import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import targets
from pipeline.core.errors import CheckError
from pipeline.core.progress import log
from pipeline.sources.records import Fetched
from pipeline.stages import ways
from pipeline.stages.state import State, cached
from pipeline.targets.base import Known
from pipeline.targets.records import Exported, Exports

if TYPE_CHECKING:
    from pipeline.targets.shared.exporting import Exporter


def run(state: State) -> Exports:
    """Return the exports that the recipe asks for. Each is cached on its own, so adding one repeats no other."""
    plan, settings = state.plan, state.plan.recipe.export
    if not settings.formats:
        return Exports()
    inputs = state.model_source, state[Fetched].model, state.released_model, plan.sample, settings.images
    known: dict[str, Known] = {}  # Each export's check leaves its outputs here, so that its score need not repeat them.

    @cache
    def exporter() -> Exporter:
        from pipeline.targets.shared.exporting import Exporter

        return Exporter(*inputs, state.cache, known)

    def build(work: Path, name: str, storage: str, *keys: object) -> Exported:
        log.info("  %s ...", name)
        if not (target := targets.named(name)).based_on:
            return exporter().export(target, storage, work)
        calibration = plan.calibration if target.needs_calibration else None
        return exporter().derive(target, storage, work, exported(target.based_on), calibration, settings.max_drop)

    @cache
    def exported(name: str) -> Exported:
        """Return an export or, if the one that it is made from has failed, that one."""
        target, keys = targets.named(name), []
        if target.based_on:
            if not (base := exported(target.based_on)).check.ok:
                return base
            keys = [
                base.files,
                base.folder,
                *([plan.calibration, settings.max_drop] if target.needs_calibration else []),
            ]
        return cached(state.cache, "export", Exported, build, name, target.storage(settings), inputs, keys)

    each = [exported(target.name) for target in targets.released(settings.formats)]
    if failed := next((one for one in each if not one.check.ok), None):  # Scoring the others would be in vain.
        return Exports(each=tuple(each[: each.index(failed) + 1]))
    return ways.measured(state, each, known)


def require_agreement(state: State) -> None:
    """Stop the release if an export is further from the verified model than its target or `--max-drop` allows."""
    if not (failed := next((check for check in state[Exports].checks if not check.ok), None)):
        return
    if failed.is_close and failed.drop is not None:
        raise CheckError(
            f"The {failed.format} export loses too much: {failed.detail}.",
            f"Nothing was published. It would need --max-drop {math.ceil(10 * failed.drop) / 10:g}, under which the "
            "search may take a faster form. More photos make the measurement steadier; or leave the export out.",
        )
    raise CheckError(
        f"The {failed.format} export is not the verified model: {failed.detail}.",
        f"Nothing was published. Leave --export {failed.format} out, or keep its weights in fp32.",
    )
