"""Commit the finished folder and read it back, or in a dry run say what that would change."""

from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, ServiceError
from pipeline.core.filenames import MANIFEST
from pipeline.core.progress import log
from pipeline.release import manifest, stored
from pipeline.release.publishing import publisher
from pipeline.release.publishing.access import Account
from pipeline.release.records import Built, Delivery, Destination


def run(cache: Cache, account: Account, destination: Destination, card: Built) -> Delivery | None:
    with stored.opened(card.folder) as release:
        if manifest.sha256(release.files[MANIFEST]) != card.hashes[MANIFEST]:
            raise CheckError(
                f"Another run put a different release into {card.folder} just now. Nothing was published.",
                "Give each run its own --out, or run the command again.",
            )
        try:
            return publisher.deliver(release, destination, cache, account)
        except ServiceError as error:
            if not destination.dry_run:
                raise
            # The folder is what was asked for. A machine that only builds may have no way to the destination.
            log.warning("What a push would change is unknown. %s", error.cause)
            return None
