"""`release.json`. Users store it, so a key may be added, and any other change needs a new format version."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.checks.records import Verified
from pipeline.core.filenames import CARD
from pipeline.core.files import File
from pipeline.evaluation.photos import layout
from pipeline.evaluation.records import Gate, Sample, Score
from pipeline.hub.records import License
from pipeline.recipe import Recipe
from pipeline.release import card_text, identity
from pipeline.sources.records import Fetched, ModelSource, NcnnSource
from pipeline.targets.records import ExportCheck

FORMAT_VERSION = 1


def sha256(content: File | bytes) -> str:
    return content.sha256 if isinstance(content, File) else hashlib.sha256(content).hexdigest()


def _entry(content: File | bytes) -> dict[str, str | int]:
    return {"sha256": sha256(content), "size": content.size if isinstance(content, File) else len(content)}


def checksum(document: Mapping[str, Any]) -> str:
    """Shows an edit of the document, whatever its layout. It is no signature."""
    return sha256(json.dumps({**document, "checksum": None}, sort_keys=True).encode())


def seal(document: Mapping[str, Any], card: bytes) -> bytes:
    """The file's bytes, for a release with this card."""
    files = dict(sorted({**document["files"], CARD: _entry(card)}.items()))
    whole = {**document, "files": files, "card": card_text.outline(card).model_dump(mode="json")}
    return (json.dumps(whole | {"checksum": checksum(whole)}, indent=2) + "\n").encode()


def outline_in(content: bytes) -> card_text.Outline | None:
    try:
        return card_text.Outline.model_validate(json.loads(content)["card"], extra="ignore")
    except ValueError, LookupError, TypeError:  # absent, or someone else's file
        return None


def published_labels(recipe: Recipe, sample: Sample | None) -> str | None:
    """Return what a release says of `--labels`: its last name, unless that is a name within a local dataset."""
    if not recipe.configure.labels:
        return None
    path, root = Path(recipe.configure.labels).expanduser(), sample and sample.dataset.path
    is_within = root and path.exists() and root.resolve() in path.resolve().parents
    return "labels" if is_within and not layout.is_usual_split(path.name) else path.name


def render(
    *,
    files: Mapping[str, File | bytes],
    card: bytes,
    versions: Mapping[str, str],
    source: ModelSource | NcnnSource,
    license: License,
    fetched: Fetched,
    recipe: Recipe,
    verified: Verified,
    sample: Sample | None = None,
    exports: Sequence[ExportCheck] = (),
    score: Score | None = None,
    gate: Gate | None = None,
) -> bytes:
    # Where a release is put is no part of it, and would name a local path or a user.
    settings = recipe.model_dump(mode="json", exclude={"out", "publish"})
    settings["source"] = source.id
    settings["configure"]["labels"] = published_labels(recipe, sample)
    settings["fetch"]["revision"] = source.revision
    settings["evaluate"] |= {
        "dataset": sample.dataset.option if sample else "auto",
        "split": sample.dataset.published_split if sample else None,
    }
    inputs = identity.inputs_of(source, fetched.model.files)
    document = {
        "format_version": FORMAT_VERSION,
        "format": source.format,
        "source": {
            "name": source.name,
            "repo": source.repo or source.url,
            "revision": source.revision,
            "files": {name: {"sha256": file.sha256, "size": file.size} for name, file in inputs.items()},
            "training": source.training and source.training.model_dump(),
            "blend": source.blend and source.blend.model_dump(mode="json"),
            "notes": source.notes,
        },
        "license": license.model_dump(mode="json"),
        "files": {name: _entry(content) for name, content in files.items()},
        "versions": versions,
        "recipe": settings,
        "verify": verified.model_dump(mode="json"),
        "export": [check.model_dump() for check in exports] or None,
        "evaluate": score and score.model_dump() | {"smoke_test": recipe.evaluate.is_smoke_test(score.images)},
        "gate": gate and gate.model_dump(),
    }
    return seal(document, card)
