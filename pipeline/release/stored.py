"""Opens a release folder, but only if it is still what was verified."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pipeline.core.errors import CheckError, InputError
from pipeline.core.filenames import CARD, MANIFEST, PREDICTIONS
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.hub.records import License
from pipeline.release import card_text, folder, manifest
from pipeline.release.identity import Identity
from pipeline.release.schema import FORMAT_VERSION, Manifest, listed_hashes

_IN_MEMORY = 32_000_000  # Files of up to so many bytes stay in memory, so that what was hashed is what is sent.
_PLAIN_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_REBUILD = "Build it again with `run`; finished stages are cached."


@dataclass(frozen=True)
class Release:
    """A release folder whose files all have the hashes that its `release.json` lists."""

    files: dict[str, File | bytes]  # `release.json` included
    card: bytes
    manifest: Manifest
    document: dict[str, Any]  # `release.json` as it is stored, with any keys that a later hubship added
    identity: Identity

    @property
    def license(self) -> License:
        """The licence under which the release is published."""
        return License(**dict(self.manifest.license))

    @property
    def title(self) -> str:
        """The message of the release's commit."""
        source = self.manifest.source
        return f"Release {source.name}" + (f" from {source.repo}@{source.revision:.12}" if source.revision else "")

    @property
    def names_local_photos(self) -> bool:
        """Whether its predictions hold the names of local photos, as those of early releases do."""
        table, score = self.files.get(PREDICTIONS), self.manifest.evaluate
        is_local = score and "(local " in score.dataset
        return bool(is_local and isinstance(table, bytes) and not re.match(rb".*\n([0-9a-f]{64}),\1,", table))

    def named(self, repo: str) -> Self:
        """Return the release with a card whose snippets load `repo`."""
        card = card_text.for_repo(self.card, repo)
        return replace(self, card=card, files=self.files | {CARD: card, MANIFEST: manifest.seal(self.document, card)})

    def require_claim(self) -> None:
        """Refuse a release whose score is only a smoke test."""
        if (score := self.manifest.evaluate) and score.smoke_test:
            raise CheckError(
                f"The release's {score.images} photos of {score.dataset} are a smoke test, and no accuracy.",
                "Run it again with a larger --dataset or --limit, a lower --min-images, or --skip evaluate.",
            )


@contextmanager
def opened(path: Path) -> Iterator[Release]:
    """Check the folder against its `release.json`, and keep any run from replacing it until the block ends."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder.", "Give one that `run` built, such as releases/<name>.")
    if not (path / MANIFEST).is_file():
        raise _no_release(path)
    with folder.locked(path):
        yield _read(path)


def require_known_format(document: dict[str, Any], name: str) -> None:
    """Refuse a `release.json` of a later format. `name` is what the message calls it."""
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{name} is in format {version!r:.40}, which this hubship does not know.", "Upgrade hubship.")


def are_plain_names(names: Collection[str]) -> bool:
    """Return whether each name is a relative path that cannot lead out of the release."""
    return all(map(_PLAIN_NAME.fullmatch, names))


def _no_release(path: Path) -> InputError:
    inside = [found.parent for found in sorted(path.glob(f"*/{MANIFEST}"))]
    remedy = f"Did you mean {inside[0]}?" if inside else "Give a folder that `run` built."
    return InputError(f"{path} has no {MANIFEST} from hubship.", remedy)


def _read(path: Path) -> Release:
    content = (path / MANIFEST).read_bytes()
    if not (hashes := listed_hashes(content)):
        raise _no_release(path)
    document = json.loads(content)
    require_known_format(document, str(path / MANIFEST))
    if document.get("checksum") != manifest.checksum(document) or not are_plain_names(hashes):
        raise CheckError(f"{path / MANIFEST} was edited after the release was verified.", _REBUILD)

    found = {name: _load(path, name) for name in hashes}
    files = {name: file for name, file in found.items() if file is not None and manifest.sha256(file) == hashes[name]}
    if changed := [name for name in hashes if name not in files]:
        advice = " Edit the card on the Hub instead, where later releases keep your edits." if CARD in changed else ""
        raise CheckError(
            f"In {path}, changed or missing since it was verified: {', '.join(changed)}.", _REBUILD + advice
        )
    if extra := sorted(_unlisted(path, "", hashes)):
        log.warning("Not part of the release, and not published: %s", ", ".join(extra))

    try:
        return _parse(document, files)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path / MANIFEST} cannot be read: {str(error)[:200]}", _REBUILD) from error


def _unlisted(folder: Path, prefix: str, listed: Collection[str]) -> Iterator[str]:
    """Yield what a user added. A folder that holds nothing of the release is named as a whole."""
    for entry in folder.iterdir():
        name = prefix + entry.name
        if any(known.startswith(f"{name}/") for known in listed):
            yield from _unlisted(entry, f"{name}/", listed)
        elif name not in listed and not entry.name.startswith("."):
            yield name


def _load(path: Path, name: str) -> File | bytes | None:
    file = path / name
    # A link could make a downloaded folder publish any file of this machine.
    if not file.is_file() or not file.resolve().is_relative_to(path.resolve()):
        return None
    return file.read_bytes() if file.stat().st_size <= _IN_MEMORY else File.at(file)


def _parse(document: dict[str, Any], files: dict[str, File | bytes]) -> Release:
    parsed, card = Manifest.model_validate(document), files[CARD]
    if not (isinstance(card, bytes) and parsed.verify.checks and all(check.ok for check in parsed.verify.checks)):
        raise CheckError("The release did not pass its checks.", _REBUILD)
    if not (identity := Identity.in_manifest(json.dumps(document).encode())):
        raise ValueError("it names no source")
    return Release(files, card, parsed, document, identity)
