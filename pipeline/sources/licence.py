"""What a source states of its licence and terms. Never a default."""

import json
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
    """From its card at the pinned commit, or else from timm's registry."""
    if source.blend:
        return source.blend.license
    card, gated = source.beside[CARD].path if CARD in source.beside else None, False
    if source.repo and source.revision:
        card = download.file_if_present(source.repo, source.revision, CARD)
        gated = not offline and download.is_gated(source.repo, source.revision)
    try:
        return _stated(source, (metadata_load(card) if card and card.is_file() else None) or {}, gated)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"The licence in the card of {source.repo or source.id} cannot be read.",
            "Correct the card, or give a --revision with a valid one.",
        ) from error


def _stated(source: Origin, stated: dict[str, Any], gated: bool) -> License:
    id = stated.get("license") or source.license
    id = id[0] if isinstance(id, list) and len(id) == 1 else id
    id = id.lower() if isinstance(id, str) else id
    id = None if id == "unknown" else id
    name = stated.get("license_name")
    if isinstance(id, str) and id not in licences.IDS:  # nothing holds timm's registry or a local card to the list
        id, name = "other", name or id
    # A link such as LICENSE means a file of the source, which the release does not hold.
    files = f"https://huggingface.co/{source.repo}/blob/{source.revision}/" if source.repo else ""
    link = urljoin(files, str(stated["license_link"])) if stated.get("license_link") else None
    terms = {key: value for key, value in stated.items() if str(key).startswith("extra_gated_")}
    return License(
        id=id,
        name=licences.as_name(str(name)) if name else None,
        link=link if link and download.is_url(link) else None,
        source_states=id,
        gated=gated or bool(terms),
        terms=json.loads(json.dumps(terms, default=str)),
    )
