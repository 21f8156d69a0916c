"""Publishes a folder that `run` built. Needs none of the libraries that built it."""

from pathlib import Path

from pipeline import housekeeping
from pipeline.errors import reporting_file_errors
from pipeline.hub import client, destination
from pipeline.publishing import access, publisher, rules
from pipeline.recipe import Publish
from pipeline.release import stored
from pipeline.results import Result
from pipeline.workdir import Cache


def run(folder: Path, settings: Publish) -> Result:
    account, delivery = access.account(), None
    with reporting_file_errors(), stored.opened(folder) as release, housekeeping.in_use():
        source = release.document["source"]
        if not settings.dry_run:
            release.require_claim()
            rules.require_labels(source.get("notes", ()))
            access.require_token(settings)
        if settings.repo or client.may_write():
            target = access.locate(settings, source["name"], account)
            if not settings.dry_run:
                publisher.require_allowed(release, target, head := destination.head(target.repo))
                access.require_write(target, head, account)
            delivery = publisher.deliver(release, target, Cache())
    return Result(
        ok=True,
        source=source["name"],
        revision=source["revision"],
        format=release.document["format"],
        training=source.get("training"),
        blend=source.get("blend"),
        notes=source.get("notes", ()),
        folder=folder,
        verify=release.verified,
        export=release.document.get("export"),
        evaluate=release.score,
        smoke_test=release.smoke_test,
        gate=release.gate,
        publish=delivery.published if delivery else None,
        changes=delivery.changes if delivery else None,
        skipped={"publish": publisher.DRY_RUN} if settings.dry_run else {},
    )
