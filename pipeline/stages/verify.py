"""Proves the files of the release equal to the source."""

from pathlib import Path

from pipeline.checks.records import VerificationError, Verified
from pipeline.models.records import ModelFiles
from pipeline.sources.records import Fetched
from pipeline.sources.source import Source
from pipeline.stages.state import State, cached


def run(state: State) -> Verified:
    """Return the results of the checks. A failed check raises, so that the failure is never cached."""
    inputs = state.plan.source, state[Fetched].model, state.released_model, state.plan.recipe.device
    return cached(state.cache, "verify", Verified, _verify, *inputs)


def _verify(work: Path, source: Source, fetched: ModelFiles, released: ModelFiles, device: str) -> Verified:
    verified = source.verify(fetched, released, device)
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    return verified
