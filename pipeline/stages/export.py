"""Writes the verified model for each target, and runs each export in its own runtime against that model."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import targets
from pipeline.core.errors import CheckError
from pipeline.core.progress import log
from pipeline.sources.records import Fetched
from pipeline.stages.state import State, cached
from pipeline.targets.records import Exported, Exports

if TYPE_CHECKING:
    from pipeline.targets.shared.exporting import Exporter


def run(state: State) -> Exports:
    """Return the exports that the recipe asks for. Each is cached on its own, so adding one repeats no other."""
    if not (settings := state.plan.recipe.export).formats:
        return Exports()
    inputs = state.model_source, state[Fetched].model, state.released_model, state.plan.sample, settings.images

    @cache
    def exporter() -> Exporter:
        from pipeline.targets.shared.exporting import Exporter

        return Exporter(*inputs, state.cache)

    def export(work: Path, name: str, storage: str, shared_inputs: object) -> Exported:
        log.info("  %s ...", name)
        return exporter().export(targets.named(name), storage, work)

    storages = {name: targets.named(name).storage(settings) for name in settings.formats}
    each = [
        cached(state.cache, "export", Exported, export, name, storage, inputs) for name, storage in storages.items()
    ]
    return Exports(each=tuple(each))


def require_agreement(state: State) -> None:
    """Stop the release if an export is further from the verified model than its target allows."""
    if failed := next((check for check in state[Exports].checks if not check.ok), None):
        raise CheckError(
            f"The {failed.format} export is not the verified model: {failed.detail}.",
            f"Nothing was published. Leave --export {failed.format} out, or keep its weights in fp32.",
        )
