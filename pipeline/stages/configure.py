"""Writes the release's config, with its label maps, and its image processor."""

from pathlib import Path

from pipeline.models.records import Configured, Description
from pipeline.stages.state import State, cached


def run(state: State) -> Configured:
    """Return the two files, and what the card says of the network."""
    return cached(state.cache, "configure", Configured, _configure, state.model_source)


def _configure(work: Path, source: Description) -> Configured:
    from pipeline.models import conversion

    return conversion.configure(work, source)
