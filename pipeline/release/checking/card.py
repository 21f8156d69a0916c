"""Check the card against `release.json`, and tell what maintainers added from a claim that was changed."""

import yaml

from pipeline.core.filenames import CARD, MANIFEST
from pipeline.release import card_text
from pipeline.release.card_text import Card, Outline
from pipeline.release.checking import card_lines, card_metadata
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ReleaseCheck
from pipeline.release.publishing.card_merge import MAX_LINES

MAX_BYTES = 10_000_000
_FAULTS_SHOWN = 4


def read(release: Published) -> Card:
    """Return the card. Raise `ValueError`, with words that follow its name, if it cannot be read."""
    if not (file := release.files.get(CARD)):
        raise ValueError("is missing")
    if file.size > MAX_BYTES:
        raise ValueError(f"has over {MAX_BYTES // 10**6} MB")
    try:
        card = card_text.split(file.path.read_bytes())
    except ValueError, yaml.YAMLError, RecursionError:
        raise ValueError("is not UTF-8 with valid metadata") from None
    if not card.metadata:
        raise ValueError("has lost its metadata")
    if len(card.lines) > MAX_LINES:
        raise ValueError(f"has over {MAX_LINES:,} lines")
    return card


def check(release: Published) -> ReleaseCheck:
    """Check the card's metadata and text. The figures are compared even under a right hash, which can be forged."""
    try:
        card = read(release)
    except ValueError as error:
        return ReleaseCheck(name="card", ok=False, detail=f"{CARD} {error}")
    try:
        outline = Outline.model_validate(release.document.get("card"), extra="ignore")
    except ValueError:
        outline = None
    if not outline or len(outline.lines.split()) > MAX_LINES:
        return ReleaseCheck(name="card", ok=False, detail=f"{MANIFEST} has lost its outline of the card")

    faults, notes = card_metadata.compare(card.metadata, outline.metadata, release.manifest)
    in_text, on_text = card_lines.compare(card.lines, outline.lines.split(), release.manifest)
    faults, notes = faults + in_text, notes + on_text
    if len(faults) > _FAULTS_SHOWN:
        faults[_FAULTS_SHOWN:] = [f"and {len(faults) - _FAULTS_SHOWN:,} more"]
    listed = release.manifest.files.get(CARD)
    state = "it is as released" if listed and listed.sha256 == release.files[CARD].sha256 else "it was edited"
    claims = f"its score is that of {MANIFEST}" if release.manifest.evaluate else "no claim was changed"
    return ReleaseCheck(
        name="card", ok=not faults, detail="; ".join(faults) or f"{state}, and {claims}", notes=tuple(notes)
    )
