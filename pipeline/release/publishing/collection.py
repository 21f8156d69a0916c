"""Adds a published repo to a collection on the Hub."""

import re

from pipeline.core.errors import HubshipError
from pipeline.core.progress import log
from pipeline.hub import upload
from pipeline.release.records import Destination, Published

_SLUG = re.compile(r"[\w.-]+/[\w-]*[0-9a-f]{24}")  # as in a collection's address, such as team/swins-64f9...


def add(published: Published, target: Destination) -> Published:
    """Put the repo into the destination's collection, if it has one. A title is created in the repo's namespace."""
    if not (name := target.collection):
        return published
    if published.pull_request:  # It may be someone else's repo, and holds no release until they merge it.
        log.warning("A pull request is added to no collection. Push again once it is merged.")
        return published
    try:
        if not _SLUG.fullmatch(name):
            name = upload.create_collection(published.repo.partition("/")[0], name, private=published.private)
        return published.model_copy(update={"collection": upload.add_to_collection(name, published.repo)})
    except HubshipError as error:
        remedy = f"The release itself is published at {published.url}. {error.remedy}"
        raise type(error)(error.cause, remedy) from error
