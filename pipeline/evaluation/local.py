"""Photos on this machine: a folder with one subfolder per synset, or the samples in the foolbox wheel."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from pipeline.errors import InputError
from pipeline.evaluation.subset import Photo
from pipeline.records import Dataset

INSTALL_SAMPLES = 'run `pip install ".[samples]"` in the hubship checkout'
SYNSET = re.compile(r"n[0-9]{8}(?![0-9])", re.IGNORECASE)

# Anything else in a class folder is taken for a photo, so that an unreadable one is reported and not skipped.
_NOT_PHOTOS = (".txt", ".md", ".csv", ".json", ".xml", ".db", ".ini")
_PHOTOS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def describe_folder(path: Path, split: str | None) -> Dataset:
    # abspath, not resolve: the name that the user knows may be a link's.
    path = Path(os.path.abspath(path))  # noqa: PTH100
    name = "".join(character if character.isprintable() else "_" for character in path.name)
    if split:
        if split not in (splits := [entry.name for entry in _visible(path) if entry.is_dir()]):
            raise InputError(f"{path} has no subfolder {split}.", f"It has: {', '.join(splits[:8])}.")
        path /= split
    photos = folder_photos(path)
    return Dataset(
        kind="folder",
        # The suffix keeps a folder from passing for the dataset that it is named after.
        name=f"{name}/{split} (local folder)" if split else f"{name} (local folder)",
        option=f"./{name}",
        split=split,
        images=len(photos),
        note="The photos are not in this repo, and whether the model was trained on them is unknown.",
        path=path,
        stamp=stamp(path, (photo.id for photo in photos)),
    )


def folder_photos(path: Path) -> list[Photo]:
    layout = "Put each photo in a subfolder named after its class's synset, such as n01440764"
    photos = []
    for entry in _visible(path):
        if not entry.is_dir():
            if entry.name.lower().endswith(_PHOTOS):
                raise InputError(f"{entry.path} has no class.", f"{layout}.")
        elif synset := SYNSET.match(entry.name):
            photos += [Photo(name, synset[0].lower()) for name in _walk(entry.path, entry.name)]
        else:
            raise InputError(
                f"The subfolder {entry.name!r} of {path} is not named after a synset, so its class is unknown.",
                f"{layout}. If the subfolders are splits, choose one with --split.",
            )
    if not photos:
        raise InputError(f"{path} holds no photos.", f"{layout}.")
    return photos


def _visible(path: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        shown = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(shown, key=lambda entry: entry.name)


def _walk(path: str, prefix: str) -> Iterator[str]:
    for entry in _visible(path):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}/{entry.name}")
        elif not entry.name.lower().endswith(_NOT_PHOTOS):
            yield f"{prefix}/{entry.name}"


def samples_path() -> Path:
    spec = find_spec("foolbox")  # finds it without running it
    if not spec or not spec.origin:
        raise InputError("The sample photos are not installed.", f"To get them, {INSTALL_SAMPLES}.")
    return Path(spec.origin).parent / "data"


def samples(path: Path) -> dict[str, int]:
    """File name to ImageNet-1k index."""
    return {file.name: int(file.stem.rpartition("_")[2]) for file in sorted(path.glob("imagenet_*.jpg"))}


def stamp(path: Path, names: Iterable[str]) -> str:
    """Changes when a photo is added, removed, moved or rewritten, and reads none."""
    digest = hashlib.sha256()
    for name in names:
        stat = (path / name).stat()
        digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()
