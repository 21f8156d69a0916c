"""Downloads the source's weights and reads its licence, terms and credits, all at the pinned commit."""

from pathlib import Path

from huggingface_hub import constants

from pipeline.hub.records import License
from pipeline.release.publishing import rules
from pipeline.sources import fetching, licence
from pipeline.sources.records import Fetched
from pipeline.sources.source import Source
from pipeline.stages.state import State, cached


def run(state: State) -> Fetched:
    """Return the source's files, and the licence and credits that it states."""
    source, resolution = state.plan.source, state.plan.recipe.configure.resolution
    return cached(state.cache, "fetch", Fetched, _fetch, source, resolution, constants.is_offline_mode())


def release_licence(state: State) -> License:
    """Return the licence that the recipe gives the release, or else the source's."""
    return rules.effective_licence(state[Fetched].license, state.plan.recipe.card)


def require_licence(state: State) -> None:
    """Stop the release if its licence does not allow its audience to see it."""
    rules.require_licence(release_licence(state), state.plan.audience)


def _fetch(work: Path, source: Source, resolution: str, offline: bool) -> Fetched:
    from pipeline.sources import source_card

    return Fetched(
        license=licence.of(source, offline=offline),
        credits=source_card.read(None if source.blend else licence.card_of(source), is_public=bool(source.repo)),
        model=fetching.files(source, work).model_copy(update={"resolution": resolution}),
    )
