"""Writes `release.json`, and seals it with a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.core.filenames import CARD
from pipeline.core.files import File
from pipeline.models import local_paths
from pipeline.release import card_text, identity
from pipeline.release.schema import Manifest

if TYPE_CHECKING:
    from pipeline.release.facts import Facts


def sha256(content: File | bytes) -> str:
    """Return the hash of one file of a release, which is on disk or in memory."""
    return content.sha256 if isinstance(content, File) else hashlib.sha256(content).hexdigest()


def checksum(document: Mapping[str, Any]) -> str:
    """Return a hash that shows an edit of the document, whatever its layout. It is no signature."""
    return sha256(json.dumps({**document, "checksum": None}, sort_keys=True).encode())


def seal(document: Mapping[str, Any], card: bytes) -> bytes:
    """Return the bytes of the `release.json` that vouches for this card too."""
    files = dict(sorted({**document["files"], CARD: _entry(card)}.items()))
    whole = {**document, "files": files, "card": card_text.outline(card).model_dump(mode="json")}
    return (json.dumps(whole | {"checksum": checksum(whole)}, indent=2) + "\n").encode()


def outline_in(content: bytes) -> card_text.Outline | None:
    """Return the outline of the card that a `release.json` records. An absent or foreign file has none."""
    try:
        return card_text.Outline.model_validate(json.loads(content)["card"], extra="ignore")
    except ValueError, LookupError, TypeError:
        return None


def render(facts: Facts, files: Mapping[str, File | bytes], card: bytes) -> bytes:
    """Return the `release.json` of a release with these facts, these files and this card."""
    source, dataset = facts.source, facts.sample.dataset if facts.sample else None
    # Where a release is put is no part of it, and would name a local path or a user.
    recipe = facts.recipe.model_dump(mode="json", exclude={"out", "publish"})
    recipe["source"] = source.id
    recipe["configure"]["labels"] = facts.labels_option
    recipe["configure"]["model_args"] = local_paths.without(recipe["configure"]["model_args"] or {}) or None
    recipe["card"]["template"] = Path(template).name if (template := facts.recipe.card.template) else None
    recipe["fetch"]["revision"] = source.revision
    recipe["evaluate"]["dataset"] = dataset.option if dataset else "auto"
    recipe["evaluate"]["split"] = dataset.published_split if dataset else None
    inputs = identity.inputs_of(source, facts.fetched.files)
    document = {
        "format": source.format,
        "task": source.task_name,
        "source": dict(
            source, name=source.name, repo=source.repo or source.url, files=inputs, assumptions=facts.assumptions
        ),
        "license": facts.license,
        "files": {name: _entry(content) for name, content in files.items()},
        "versions": facts.versions,
        "recipe": recipe,
        "verify": facts.verified,
        "export": facts.exports or None,
        "ways": facts.ways or None,
        "evaluate": dict(facts.score, smoke_test=facts.smoke_test) if facts.score else None,
        "gate": facts.gate,
    }
    return seal(Manifest.model_validate(document).model_dump(mode="json"), card)


def _entry(content: File | bytes) -> dict[str, str | int]:
    return {"sha256": sha256(content), "size": content.size if isinstance(content, File) else len(content)}
