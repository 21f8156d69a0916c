"""Infer a dataset's format, splits and class folders from its file names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pipeline.core.errors import InputError

Kind = Literal["folder", "parquet", "webdataset"]

SYNSET = re.compile(r"(?<![a-z0-9])n[0-9]{8}(?![0-9])", re.IGNORECASE)
PHOTOS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm")
LAYOUT = "Put each photo in a subfolder named after its class, such as n01440764 or tench"

_SHARDS: dict[Kind, tuple[str, ...]] = {"parquet": (".parquet",), "webdataset": (".tar", ".tar.gz", ".tgz")}
# Anything else in a class folder is taken for a photo, so that an unreadable one is reported and not skipped.
_NOT_PHOTOS = (".txt", ".md", ".csv", ".json", ".jsonl", ".xml", ".db", ".ini")

_VALIDATION = ("validation", "val", "valid", "dev", "eval")
_SPLITS = (_VALIDATION, ("test", "testing"), ("train", "training"))
_SPLIT_WORDS = [word for words in _SPLITS for word in words]


def is_hidden(name: str) -> bool:
    """Return whether a relative path is a dotfile, lies in a dot folder, or is macOS archive metadata."""
    return name.startswith(".") or "/." in name or "__MACOSX" in name


def is_usual_split(name: str) -> bool:
    """Return whether `name` is a common name for a split, such as "val" or "train"."""
    return name.lower() in _SPLIT_WORDS


def classify(where: str, names: Iterable[str]) -> tuple[Kind, list[str]]:
    """Return the dataset's format, and the files that hold its photos. `where` names the dataset in errors."""
    names = sorted(name for name in names if not is_hidden(name))
    photos = [name for name in names if name.lower().endswith(PHOTOS)]
    for kind, suffixes in _SHARDS.items():
        shards = [name for name in names if name.lower().endswith(suffixes)]
        # The counts decide: shards may lie beside a card's few pictures, and photos beside the archive they came in.
        if shards and len(photos) <= 10 * len(shards):
            return kind, shards
    in_subfolders = [name for name in names if "/" in name and not name.lower().endswith(_NOT_PHOTOS)]
    files = sorted({*photos, *in_subfolders})
    if not files:
        raise InputError(f"{where} holds no photos, parquet files or webdataset shards.", f"{LAYOUT}.")
    return "folder", files


def by_split(kind: Kind, files: Iterable[str], wanted: str | None) -> dict[str | None, list[str]]:
    """Group files by the split that their path names. Those that name none are under None."""
    pattern = _split_pattern(kind, wanted)
    splits: dict[str | None, list[str]] = defaultdict(list)
    for name in files:
        found = pattern.search(name)
        splits[found["split"] if found else None].append(name)
    return splits


def _split_pattern(kind: Kind, wanted: str | None) -> re.Pattern[str]:
    """Return a pattern that finds `wanted` or a common split name in a path."""
    words = "|".join(map(re.escape, [*filter(None, [wanted]), *_SPLIT_WORDS]))
    if kind == "folder":  # a split holds class folders, whereas a class named "train" holds photos
        return re.compile(rf"(?:^|/)(?P<split>{words})/(?P<label>[^/]+)/", re.IGNORECASE)
    return re.compile(rf"(?<![a-z])(?P<split>{words})(?![a-z])", re.IGNORECASE)


def find_split(names: Iterable[str], wanted: str | None) -> str | None:
    """Return the one of `names` that means the split `wanted` (by default validation), or None.

    Case is ignored, and synonyms such as "val" and "validation" match each other.
    """
    wanted = (wanted or _VALIDATION[0]).lower()
    spellings = next((words for words in _SPLITS if wanted in words), ())
    present = {name.lower(): name for name in names}
    return next((present[word] for word in (wanted, *spellings) if word in present), None)


def choose_split(where: str, splits: Mapping[str | None, Sequence[str]], wanted: str | None) -> str | None:
    """Return the split to score: `wanted`, else the only one, else the validation split, else the test split."""
    named = sorted(name for name in splits if name)
    listed = f"Its splits are: {', '.join(named)}." if named else "It has no splits; leave --split out."
    if wanted:
        if not (found := find_split(named, wanted)):
            raise InputError(f"{where} has no split named {wanted}.", listed)
        return found
    if len(splits) == 1:
        return next(iter(splits))
    if None in splits:
        raise InputError(
            f"{splits[None][0]} is in none of the splits of {where}.", f"Move it, or give --split. {listed}"
        )
    if not (found := find_split(named, None) or find_split(named, "test")):
        raise InputError(f"{where} has no validation or test split.", f"Choose one with --split. {listed}")
    return found


def class_folders(files: Iterable[str], split: str | None) -> Iterable[str]:
    """Yield the name of each photo's class folder."""
    pattern = _split_pattern("folder", split)
    for name in files:
        if split and (found := pattern.search(name)):
            yield found["label"]
        elif "/" in name:
            yield name.partition("/")[0]
        else:
            raise InputError(f"The photo {name} has no class.", f"{LAYOUT}.")
