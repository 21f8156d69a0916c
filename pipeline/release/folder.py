"""Writes a release folder atomically, and keeps whatever a user added to it or edited in it."""

import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path

from filelock import FileLock

from pipeline.core.errors import CheckError, InputError
from pipeline.core.filenames import MANIFEST
from pipeline.core.files import File, copy_and_hash, sha256_of
from pipeline.core.progress import log
from pipeline.release import manifest
from pipeline.release.identity import Identity
from pipeline.release.records import Built
from pipeline.release.schema import listed_hashes


def require_writable(folder: Path) -> None:
    """Raise unless a release can be written to `folder`, which must be absent, empty or an earlier release."""
    nearest = next(path for path in folder.absolute().parents if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder.parent}: {nearest} is no writable folder.", "Choose another --out.")
    vacant = not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))
    if folder.is_symlink() or not (vacant or listed_hashes(_read_manifest(folder))):
        raise InputError(
            f"{folder} exists, and is not a release folder that hubship made.", "Move it away, or choose another --out."
        )


def other_release_in(folder: Path, ours: Identity) -> Identity | None:
    """Return the identity of the release in `folder` if it is of another model than `ours`, or else None."""
    existing = Identity.in_manifest(_read_manifest(folder))
    return existing if existing and not ours.is_same_model(existing) else None


def locked(folder: Path) -> AbstractContextManager[object]:
    """Return a lock that keeps other runs from replacing the folder while it is held."""
    # No lock file can be made in a read-only parent, but then no run of this user can replace the folder either.
    writable = os.access(folder.parent, os.W_OK)
    return FileLock(folder.with_name(f".{folder.name}.lock")) if writable else nullcontext()


def write(folder: Path, files: Mapping[str, File | bytes]) -> Built:
    """Make `folder` hold these files, and return their hashes. A folder that already holds them is left as it is.

    The new folder is built beside the old one and then renamed, so that a failure never leaves half a release.
    """
    hashes = {name: manifest.sha256(content) for name, content in files.items()}
    staging, backup = (folder.with_name(f".{folder.name}.{role}") for role in ("new", "old"))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if backup.exists() and not folder.exists():  # a run was killed between the two renames below
            backup.rename(folder)
        require_writable(folder)
        present = {name: sha256_of(folder / name) for name in hashes if (folder / name).is_file()}
        for leftover in (staging, backup):
            shutil.rmtree(leftover, ignore_errors=True)
        if present != hashes:
            try:
                _fill(staging, files, hashes)
                if folder.exists():
                    _keep_users_files(folder, staging, listed_hashes(_read_manifest(folder)))
                    folder.rename(backup)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            shutil.rmtree(backup, ignore_errors=True)
    return Built(folder=folder, hashes=hashes)


def _read_manifest(folder: Path) -> bytes:
    """Return the folder's `release.json`, or no bytes if it has none."""
    return (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else b""


def _fill(staging: Path, files: Mapping[str, File | bytes], hashes: Mapping[str, str]) -> None:
    """Write the files into the new folder `staging`, and check each one against its hash."""
    staging.mkdir()
    for name, content in files.items():
        (staging / name).parent.mkdir(exist_ok=True)
        if isinstance(content, File):
            written = copy_and_hash(content.path, staging / name)  # a link would let a user's edit reach the cache
        else:
            (staging / name).write_bytes(content)
            written = sha256_of(staging / name)
        if written != hashes[name]:
            raise CheckError(f"{name} changed after it was verified.", "Run the command again with --refresh.")


def _keep_users_files(folder: Path, staging: Path, recorded: Mapping[str, str]) -> None:
    """Copy everything that a user added to `folder` or edited in it into `staging`.

    `recorded` holds the hashes that the old release's files had. If the new release has a file of the same name, the
    user's copy gets the suffix `.edited`.
    """
    for path in sorted(folder.iterdir()):
        target = staging / path.name
        if path.is_file() and path.name in recorded and recorded[path.name] == sha256_of(path):
            continue
        prefix = f"{path.name}/"
        inside = {name.removeprefix(prefix): sha256 for name, sha256 in recorded.items() if name.startswith(prefix)}
        if path.is_dir() and not path.is_symlink() and (inside or target.is_dir()):  # the subfolder of an export
            _keep_users_files(path, target, inside)
            continue
        staging.mkdir(exist_ok=True)
        if target.exists():
            names = (f"{path.name}.edited{number or ''}" for number in count())
            target = staging / next(name for name in names if not os.path.lexists(folder / name))
            log.warning("%s was edited. The edited copy is now %s, which is not published.", path, target.name)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, target, symlinks=True)
        else:
            shutil.copy2(path, target, follow_symlinks=False)
