"""`push`: publishes a folder that `run` built. It needs none of the libraries that built it."""

from pathlib import Path

from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import reporting_file_errors
from pipeline.core.progress import log
from pipeline.hub import client, destination
from pipeline.recipe import Publish
from pipeline.release import stored
from pipeline.release.publishing import access, publisher
from pipeline.release.publishing.succession import RegressionError
from pipeline.release.records import Delivery
from pipeline.stages.records import Result


def run(folder: Path, settings: Publish) -> Result:
    """Push the folder if it is unchanged, and return what its `release.json` records together with the commit."""
    account, delivery = access.account(), Delivery()
    with reporting_file_errors(), stored.opened(folder) as release, housekeeping.in_use():
        source, score = release.manifest.source, release.manifest.evaluate
        recorded = dict(source) | dict(release.manifest) | {"ok": True, "source": source.name, "folder": folder}
        result = Result.model_validate(recorded, from_attributes=True, extra="ignore")
        if release.names_local_photos:
            log.warning("Its predictions.csv holds the names of local photos. Build it again to keep them private.")
        if not settings.dry_run:
            publisher.require_publishable(release)
            access.require_token(settings)
        if settings.repo or client.has_write_credentials():
            target = access.locate(settings, source.name, account)
            if not settings.dry_run:
                access.require_write(target, destination.head(target.repo), account)
            try:
                delivery = publisher.deliver(release, target, Cache(), account)
            except RegressionError as error:
                error.result = result.model_copy(
                    update={"ok": False, "changes": error.changes, "error": error.failure()}
                )
                raise
        else:
            publisher.warn_if_unpublishable(release)
    skipped = {"publish": publisher.DRY_RUN} if settings.dry_run else {}
    pushed = {"publish": delivery.published, "changes": delivery.changes, "skipped": skipped}
    return result.model_copy(update=pushed | {"smoke_test": bool(score and score.smoke_test)})
