"""Writes a release folder whole or not at all, and keeps what a user added to it or edited in it."""

import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path

from filelock import FileLock

from pipeline.core.errors import CheckError, InputError
from pipeline.core.filenames import MANIFEST
from pipeline.core.files import File, sha256_of
from pipeline.core.progress import log
from pipeline.release import manifest
from pipeline.release.identity import Identity
from pipeline.release.records import Built
from pipeline.release.schema import listed_hashes


def require_writable(folder: Path) -> None:
    nearest = next(path for path in folder.absolute().parents if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder.parent}: {nearest} is no writable folder.", "Choose another --out.")
    vacant = not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))
    if folder.is_symlink() or not (vacant or _recorded(folder)):
        raise InputError(
            f"{folder} exists, and is not a release folder that hubship made.", "Move it away, or choose another --out."
        )


def other_release_in(folder: Path, ours: Identity) -> Identity | None:
    """Return whose release the folder holds, if it is that of another source."""
    there = Identity.in_manifest((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else None
    return there if there and not ours.is_same_model(there) else None


def locked(folder: Path) -> AbstractContextManager[object]:
    # Where we cannot write, no run of ours replaces the folder.
    writable = os.access(folder.parent, os.W_OK)
    return FileLock(folder.with_name(f".{folder.name}.lock")) if writable else nullcontext()


def write(folder: Path, files: Mapping[str, File | bytes]) -> Built:
    hashes = {name: manifest.sha256(content) for name, content in files.items()}
    staging, retired = (folder.with_name(f".{folder.name}.{role}") for role in ("new", "old"))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if retired.exists() and not folder.exists():  # a run was killed between the two renames below
            retired.rename(folder)
        require_writable(folder)
        present = {name: sha256_of(folder / name) for name in hashes if (folder / name).is_file()}
        for leftover in (staging, retired):
            shutil.rmtree(leftover, ignore_errors=True)
        if present != hashes:
            try:
                _fill(staging, files, hashes)
                if folder.exists():
                    _keep_users_files(folder, staging, _recorded(folder))
                    folder.rename(retired)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            shutil.rmtree(retired, ignore_errors=True)
    return Built(folder=folder, hashes=hashes)


def _recorded(folder: Path) -> dict[str, str]:
    return listed_hashes((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).is_file() else {}


def _fill(staging: Path, files: Mapping[str, File | bytes], hashes: Mapping[str, str]) -> None:
    staging.mkdir()
    for name, content in files.items():
        (staging / name).parent.mkdir(exist_ok=True)
        if isinstance(content, File):
            shutil.copyfile(content.path, staging / name)  # not a link, through which an edit would reach the cache
        else:
            (staging / name).write_bytes(content)
        if sha256_of(staging / name) != hashes[name]:
            raise CheckError(f"{name} changed after it was verified.", "Run the command again with --refresh.")


def _keep_users_files(folder: Path, staging: Path, recorded: Mapping[str, str]) -> None:
    for path in sorted(folder.iterdir()):
        kept = staging / path.name
        if path.is_file() and path.name in recorded and recorded[path.name] == sha256_of(path):
            continue
        inside = {
            name.partition("/")[2]: sha256 for name, sha256 in recorded.items() if name.startswith(f"{path.name}/")
        }
        if path.is_dir() and not path.is_symlink() and (inside or kept.is_dir()):  # an export's
            _keep_users_files(path, kept, inside)
            continue
        staging.mkdir(exist_ok=True)
        if kept.exists():
            names = (f"{path.name}.edited{number or ''}" for number in count())
            kept = staging / next(name for name in names if not os.path.lexists(folder / name))
            log.warning("%s was edited. The edited one is now %s, which is not published.", path, kept.name)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, kept, symlinks=True)
        else:
            shutil.copy2(path, kept, follow_symlinks=False)
