"""Read a release as its consumers get it, from a folder or from the Hub, without trusting any of its files."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError
from pipeline.core.filenames import CARD, MANIFEST
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.hub import client, download
from pipeline.release import stored
from pipeline.release.schema import Manifest, listed_hashes

MAX_MANIFEST_BYTES = 64_000_000
_ASK = "Do not rely on this copy. Download it again, or ask its maintainers to release it again."


class _Downloaded(Record):
    names: tuple[str, ...]
    files: dict[str, File]


@dataclass(frozen=True)
class Published:
    """A release's `release.json`, and the files that lie beside it now."""

    folder: Path
    names: frozenset[str]  # every file that is there, whether it is listed or not
    files: dict[str, File]  # those of them that were read: the card, and what `release.json` lists
    document: dict[str, Any]  # `release.json` as it is stored
    manifest: Manifest


def in_folder(folder: Path, *, only_claims: bool = False) -> Published | None:
    """Return the release in a folder, or None if it has no `release.json` from hubship.

    Links to files are followed, as consumers follow them. With `only_claims`, no file is read but the card.
    """
    if not (folder / MANIFEST).is_file() or not (parsed := _parse(folder / MANIFEST)):
        return None
    wanted = _wanted(parsed[1], only_claims)
    files = {name: File.at(folder / name) for name in wanted if (folder / name).is_file()}
    return Published(folder, frozenset([*files, *(() if only_claims else _names_in(folder))]), files, *parsed)


def on_hub(repo: str, commit: str, cache: Cache, *, only_claims: bool = False) -> Published | None:
    """Download the release at a commit, as `in_folder` reads one. Files that it does not list are never fetched."""
    offline = constants.is_offline_mode()

    def fetch(work: Path) -> _Downloaded:
        names = download.list_files(repo, commit)
        if MANIFEST not in names:
            return _Downloaded(names=(), files={})
        files = {MANIFEST: download.weights(repo, commit, MANIFEST)}
        if parsed := _parse(files[MANIFEST].path):
            # Offline, the listing holds only what was downloaded, and a file that was not is not missing from the repo.
            present = [name for name in _wanted(parsed[1], only_claims) if offline or name in names]
            files |= client.in_parallel(lambda name: download.weights(repo, commit, name), present)
        return _Downloaded(names=tuple(_names_in(files[MANIFEST].path.parent) if offline else names), files=files)

    found = cache.step("release", [repo, commit, only_claims, offline], _Downloaded, fetch)
    if MANIFEST not in found.files or not (parsed := _parse(found.files[MANIFEST].path)):
        return None
    return Published(found.files[MANIFEST].path.parent, frozenset(found.names), found.files, *parsed)


def _wanted(manifest: Manifest, only_claims: bool) -> list[str]:
    return [CARD] if only_claims else sorted({CARD, *manifest.files})


def _names_in(folder: Path) -> Iterator[str]:
    """Yield the files of a folder and of its subfolders. Nothing that lies deeper or is hidden is ever loaded."""
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        yield from (f"{entry.name}/{inner.name}" for inner in entry.iterdir()) if entry.is_dir() else [entry.name]


def _parse(path: Path) -> tuple[dict[str, Any], Manifest] | None:
    """Return a `release.json` as it is stored and as a record, or None if another program wrote it."""
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{MANIFEST} has over {MAX_MANIFEST_BYTES // 10**6} MB, which no release's has.", _ASK)
    content = path.read_bytes()
    if b'"hubship"' not in content:
        return None
    try:
        document = json.loads(content)
        if not listed_hashes(content):
            raise ValueError("it lists no files")
        stored.require_known_format(document, MANIFEST)
        manifest = Manifest.model_validate(document)
        _require_sound(manifest)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise CheckError(f"{MANIFEST} is damaged: {' '.join(str(error).split())[:200]!r}.", _ASK) from error
    return document, manifest


def _require_sound(manifest: Manifest) -> None:
    """Raise `ValueError` for what the schema admits, but no release holds."""
    if not stored.are_plain_names(manifest.files):
        raise ValueError("it lists a file outside the release")
    if score := manifest.evaluate:
        in_percent = all(math.isfinite(value) and 0 <= value <= 100 for value in score.metrics.values())
        if not (score.metrics and in_percent and 0 < score.images < 2**63):
            raise ValueError("its score is not in percent, or rests on no photos")
