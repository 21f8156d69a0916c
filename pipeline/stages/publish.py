"""Commits the finished folder and reads it back. A dry run only says what that would change."""

from pipeline.core.errors import CheckError, ServiceError
from pipeline.core.filenames import MANIFEST
from pipeline.core.progress import log
from pipeline.release import manifest, stored
from pipeline.release.publishing import publisher
from pipeline.release.records import Built, Delivery
from pipeline.stages.state import State


def run(state: State) -> Delivery:
    """Return the commit and its changes."""
    log.info("publish ...")
    built, destination = state[Built], state.plan.destination
    assert destination
    with stored.opened(built.folder) as release:
        if manifest.sha256(release.files[MANIFEST]) != built.hashes[MANIFEST]:
            raise CheckError(
                f"Another run put a different release into {built.folder} just now. Nothing was published.",
                "Give each run its own --out, or run the command again.",
            )
        try:
            return publisher.deliver(release, destination, state.cache, state.account)
        except ServiceError as error:
            if not destination.dry_run:
                raise
            # The folder is what was asked for. A machine that only builds may have no way to the destination.
            log.warning("What a push would change is unknown. %s", error.cause)
            return Delivery()
