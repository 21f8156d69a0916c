"""What `run` and `push` share around one attempt: its settings before, and its result after. It imports no stage."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pipeline import recipe
from pipeline.core.errors import HubshipError, UnexpectedError
from pipeline.hub import credentials, download
from pipeline.recipe import Recipe
from pipeline.stages.records import Result


def load(files: Sequence[Path], flags: Mapping[str, object]) -> Recipe:
    """Return the layered settings. If they name no repo, use the one that trusted publishing is set up for."""
    settings = recipe.load(files, flags)
    if not settings.publish.repo and (trusted := credentials.trusted_repo()):
        return recipe.load(files, {**flags, "publish.repo": trusted})
    return settings


def outcome(source: str, attempt: Callable[[], Result]) -> Result:
    """Return the result of `attempt`, or a failed result if it raises any exception."""
    try:
        return attempt()
    except HubshipError as error:
        return failed(source, error)
    except Exception as error:
        cause = f"Unexpected {type(error).__name__}: {credentials.redact(str(error))[:600]}"
        remedy = "Please report this. `pipeline.run` on this source alone shows the traceback."
        return failed(source, UnexpectedError(cause, remedy))


def failed(source: str, error: HubshipError) -> Result:
    """Return the result that the error carries, or else a new failed result for the source."""
    if isinstance(error.result, Result):
        return error.result
    return Result(ok=False, source=download.redact_url(source), error=error.failure())
