"""Writes the weights under the names of the release's format."""

from pathlib import Path

from pipeline.models.records import Configured, Description, ModelFiles
from pipeline.sources.records import Fetched
from pipeline.stages.state import State, cached


def run(state: State) -> ModelFiles:
    """Return a folder that `from_pretrained` loads."""
    inputs = state.model_source, state[Fetched].model, state[Configured]
    return cached(state.cache, "convert", ModelFiles, _convert, *inputs)


def _convert(work: Path, source: Description, fetched: ModelFiles, configured: Configured) -> ModelFiles:
    from pipeline.models import conversion

    return conversion.convert(work, source, fetched, configured)
