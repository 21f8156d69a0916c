"""Download the source's weights and read its licence and terms, all at the pinned commit."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import yaml
from huggingface_hub import metadata_load

from pipeline.errors import InputError
from pipeline.hub import download
from pipeline.records import CARD, WEIGHTS, Fetched, License, Source


def run(work: Path, source: Source, offline: bool) -> Fetched:
    card = download.optional(source.repo, source.revision, CARD)
    gated = not offline and download.is_gated(source.repo, source.revision)
    try:
        license = _license(source, (metadata_load(card) if card else None) or {}, gated)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"The licence in the card of {source.repo} cannot be read.", "Give a --revision with a valid card."
        ) from error
    return Fetched(weights=download.weights(source.repo, source.revision, WEIGHTS), license=license)


def _license(source: Source, stated: dict[str, Any], gated: bool) -> License:
    """What the source's card states, or else timm's registry. Never a default."""
    id = stated.get("license") or source.license
    id = id[0] if isinstance(id, list) and len(id) == 1 else id
    id = None if id == "unknown" else id
    # A link such as LICENSE means a file of the source, which the release does not hold.
    files = f"https://huggingface.co/{source.repo}/blob/{source.revision}/"
    link = urljoin(files, str(stated["license_link"])) if stated.get("license_link") else None
    terms = {key: value for key, value in stated.items() if str(key).startswith("extra_gated_")}
    return License(
        id=id,
        name=stated.get("license_name"),
        link=link,
        source_states=id,
        gated=gated or bool(terms),
        terms=json.loads(json.dumps(terms, default=str)),
    )
