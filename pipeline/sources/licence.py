"""Read the licence and the terms that a source states. No default licence is ever assumed."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import yaml
from huggingface_hub import metadata_load

from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD
from pipeline.hub import download, licences
from pipeline.hub.records import License
from pipeline.sources.records import Origin


def of(source: Origin, *, offline: bool) -> License:
    """Return the licence from the source's model card at the pinned commit, or else from timm's registry."""
    if source.blend:
        return source.blend.license
    card, gated = card_of(source), False
    if source.repo and source.revision:
        gated = not offline and download.is_gated(source.repo, source.revision)
    try:
        metadata = metadata_load(card) if card else None
        return _from_metadata(source, metadata or {}, gated)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"The licence in the card of {source.repo or source.id} cannot be read.",
            "Correct the card, or give a --revision with a valid one.",
        ) from error


def card_of(source: Origin) -> Path | None:
    """Return the source's model card at the pinned commit, if it has one."""
    card = source.beside[CARD].path if CARD in source.beside else None
    if source.repo and source.revision:
        card = download.file_if_present(source.repo, source.revision, CARD)
    return card if card and card.is_file() else None


def _from_metadata(source: Origin, metadata: dict[str, Any], gated: bool) -> License:
    """Return the licence that a card's metadata states, in the form that the Hub accepts."""
    licence_id, name = metadata.get("license") or source.license, metadata.get("license_name")
    if isinstance(licence_id, list) and len(licence_id) == 1:
        licence_id = licence_id[0]
    if isinstance(licence_id, str):
        licence_id = licence_id.lower()
        if licence_id == "unknown":
            licence_id = None
        elif licence_id not in licences.IDS:  # timm's registry and local cards are not limited to the Hub's ids.
            licence_id, name = "other", name or licence_id
    # A link such as LICENSE means a file of the source, which the release does not hold.
    base_url = f"https://huggingface.co/{source.repo}/blob/{source.revision}/" if source.repo else ""
    link = urljoin(base_url, str(metadata["license_link"])) if metadata.get("license_link") else None
    terms = {key: value for key, value in metadata.items() if str(key).startswith("extra_gated_")}
    return License(
        id=licence_id,
        name=licences.as_name(str(name)) if name else None,
        link=link if link and download.is_url(link) else None,
        source_states=licence_id,
        gated=gated or bool(terms),
        terms=json.loads(json.dumps(terms, default=str)),
    )
