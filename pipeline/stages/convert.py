"""Writes the weights under the names of the release's format."""

from pathlib import Path

from pipeline.core.library_errors import explained
from pipeline.models.records import Configured, Description, ModelFiles
from pipeline.sources.records import Fetched
from pipeline.stages.state import State, cached


def run(state: State) -> ModelFiles:
    """Return a folder that `from_pretrained` loads."""
    inputs = state.model_source, state[Fetched].model, state[Configured]
    return cached(state.cache, "convert", ModelFiles, _convert, *inputs)


def _convert(work: Path, source: Description, fetched: ModelFiles, configured: Configured) -> ModelFiles:
    from pipeline.formats import tensors
    from pipeline.models import conversion, folders

    if not fetched.timm_name:
        with explained("The source's weights cannot be read"):
            tensors.require_finite(folders.of(fetched).stored_tensors())
    return conversion.convert(work, source, fetched, configured)
