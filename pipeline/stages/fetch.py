"""Download the source's weights and read its licence, both at the pinned commit."""

from pathlib import Path
from urllib.parse import urljoin

import yaml
from huggingface_hub import metadata_load

from pipeline.errors import InputError
from pipeline.hub import download
from pipeline.records import CARD, WEIGHTS, Fetched, License, Source


def run(work: Path, source: Source) -> Fetched:
    license = _license(source)
    return Fetched(weights=download.weights(source.repo, source.revision, WEIGHTS), license=license)


def _license(source: Source) -> License:
    """What the source's card states, or else timm's registry. Never a default."""
    card = download.optional(source.repo, source.revision, CARD)
    try:
        stated = (metadata_load(card) if card else None) or {}
        if stated.get("license"):
            # A link such as LICENSE means a file of the source, which the release does not hold.
            files = f"https://huggingface.co/{source.repo}/blob/{source.revision}/"
            link = urljoin(files, str(stated["license_link"])) if stated.get("license_link") else None
            return License(id=stated["license"], name=stated.get("license_name"), link=link)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"The licence in the card of {source.repo} cannot be read.", "Give a --revision with a valid card."
        ) from error
    if not source.license:
        raise InputError(f"Neither {source.repo} nor timm states a licence.", "Ask its publisher to state one.")
    return License(id=source.license)
