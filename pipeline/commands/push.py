"""Publishes a folder that `run` built. Needs none of the libraries that built it."""

from pathlib import Path

from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import reporting_file_errors
from pipeline.core.progress import log
from pipeline.hub import client, destination
from pipeline.recipe import Publish
from pipeline.release import stored
from pipeline.release.publishing import access, publisher
from pipeline.stages.records import Result


def run(folder: Path, settings: Publish) -> Result:
    account, delivery = access.account(), None
    with reporting_file_errors(), stored.opened(folder) as release, housekeeping.in_use():
        source = release.document["source"]
        if release.names_local_photos:
            log.warning("Its predictions.csv holds the names of local photos. Build it again to keep them private.")
        if not settings.dry_run:
            publisher.require_publishable(release)
            access.require_token(settings)
        if settings.repo or client.may_write():
            target = access.locate(settings, source["name"], account)
            if not settings.dry_run:
                access.require_write(target, destination.head(target.repo), account)
            delivery = publisher.deliver(release, target, Cache(), account)
        else:
            publisher.warn_if_unpublishable(release)
    return Result(
        ok=True,
        source=source["name"],
        revision=source["revision"],
        format=release.document["format"],
        training=release.training,
        blend=release.blend,
        notes=source.get("notes", ()),
        folder=folder,
        verify=release.verified,
        export=release.exports,
        evaluate=release.score,
        smoke_test=release.smoke_test,
        gate=release.gate,
        publish=delivery.published if delivery else None,
        changes=delivery.changes if delivery else None,
        skipped={"publish": publisher.DRY_RUN} if settings.dry_run else {},
    )
