"""Infer a dataset's format and splits from its file names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from pipeline.core.errors import InputError
from pipeline.core.text import printable_path

ShardKind = Literal["parquet", "arrow", "webdataset"]

SYNSET = re.compile(r"(?<![a-z0-9])n[0-9]{8}(?![0-9])", re.IGNORECASE)
PHOTOS = (
    ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm",
    ".pgm", ".pbm", ".pnm", ".jfif", ".jpe", ".jp2", ".tga",
)  # fmt: skip
SHARDS: dict[ShardKind, tuple[str, ...]] = {
    "parquet": (".parquet",),
    "arrow": (".arrow",),
    "webdataset": (".tar", ".tar.gz", ".tgz"),
}
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", "metadata.parquet")
LAYOUT = "Put each photo in a subfolder named after its class, or list the photos and their labels in a labels.csv"
# The usual names of a folder that holds a dataset's photos, whatever their classes.
WRAPPERS = re.compile(r"(?i)(.*[_ -])?(data(set)?|images?|imgs?|photos|pictures)")
# The usual names of a folder that holds a dataset's tables, beside the folder of its photos.
ANNOTATIONS = re.compile(r"(?i)annotations?|annos?|labels?|meta(data)?|splits?|folds|csvs?|lists?|tables")

# Anything else in a class folder is taken for a photo, so that an unreadable one is reported and not skipped.
_NOT_PHOTOS = (
    *TABLES, ".txt", ".md", ".json", ".xml", ".db", ".ini", ".yaml", ".yml", ".py", ".ipynb", ".sh", ".log",
    ".xlsx", ".pkl", ".mat", ".zip",
)  # fmt: skip
_FILES_PER_SHARD = 10  # Shards may lie beside a card's few pictures, and photos beside the archive they came in.

_VALIDATION = ("validation", "val", "valid", "dev", "eval", "evaluation")
_TEST = ("test", "testing")
_TRAINING = ("train", "training", "trainval")
_SPLITS = (_VALIDATION, _TEST, _TRAINING)
_SPLIT_WORDS = [word for words in _SPLITS for word in words]
_SPLIT_WORD = re.compile(rf"(?i)(?<![^\W\d_])({'|'.join(_SPLIT_WORDS)})(?:set|data|images|imgs)?(?![^\W\d_])")
_PUSHED_SHARD = re.compile(r"data/(?P<split>\w+)-[0-9]{5}-of-[0-9]{5}[^/]*")  # as `push_to_hub` names it


def is_hidden(name: str) -> bool:
    """Return whether a relative path is a dotfile, lies in a dot folder, or is macOS archive metadata."""
    return name.startswith(".") or "/." in name or "__MACOSX" in name


def is_photo(name: str) -> bool:
    """Return whether a file has the suffix of a photo."""
    return name.lower().endswith(PHOTOS)


def may_be_photo(name: str) -> bool:
    """Return whether a file has none of the suffixes that the other files of a dataset commonly have."""
    return not name.lower().endswith(_NOT_PHOTOS)


def is_table(name: str) -> bool:
    """Return whether a file has the suffix of a table that can name photos."""
    return name.lower().endswith(TABLES)


def shards(names: Collection[str]) -> tuple[ShardKind, list[str]] | None:
    """Return the format and the names of the shards among a dataset's files, if it consists of shards."""
    # `datasets` leaves the results of `map` beside the shards that `save_to_disk` wrote.
    others = [name for name in names if not is_photo(name)]
    candidates = [name for name in others if not is_table(name) and not re.search(r"(^|/)cache-.*\.arrow$", name)]
    for kind, suffixes in SHARDS.items():
        found = [name for name in candidates if name.lower().endswith(suffixes)]
        if found and len(names) - len(others) <= _FILES_PER_SHARD * len(found):
            return kind, found
    return None


def archives(names: Collection[str]) -> list[str]:
    """Return the zip files among a dataset's files, unless its photos lie outside them."""
    found = [name for name in names if name.lower().endswith(".zip")]
    photos = list(filter(is_photo, names)) if found else []
    folders = {name.rpartition("/")[0] for name in photos if "/" in name}
    return found if len(photos) <= _FILES_PER_SHARD * len(found) and len(folders) < 2 else []


def is_usual_split(name: str) -> bool:
    """Return whether `name` is a common name for a split, such as "val" or "train"."""
    return name.lower() in _SPLIT_WORDS


def mentioned_split(name: str) -> str | None:
    """Return the common split name in the name of a file or folder, such as "val" in `val_images`.

    A name that mentions training, such as `train_val`, means training whatever else it mentions.
    """
    words: list[str] = [] if SYNSET.search(name) else _SPLIT_WORD.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    return next((word for word in words if word.lower() in _TRAINING), words[0] if words else None)


def is_training(name: str | None) -> bool:
    """Return whether the name of a split, a file or a folder says that its photos are for training."""
    return (mentioned_split(name or "") or "").lower() in _TRAINING


def split_of_file(name: str, wanted: str | None) -> str | None:
    """Return the split that the path of a shard, an archive or a table names."""
    if pushed := _PUSHED_SHARD.fullmatch(name):
        return pushed["split"]
    unusual = wanted and not is_usual_split(wanted)
    if unusual and (found := re.search(rf"(?i)(?<![a-z]){re.escape(wanted or '')}(?![a-z])", name)):
        return found[0]
    parts = name.split("/")
    return next(filter(is_usual_split, parts), None) or next(filter(None, map(mentioned_split, parts[::-1])), None)


def by_split(files: Iterable[str], wanted: str | None) -> dict[str | None, list[str]]:
    """Group shards, archives or tables by the split that their path names. Those that name none are under None."""
    splits = defaultdict(list)
    for name in files:
        splits[split_of_file(name, wanted)].append(name)
    return dict(splits)


def find_split(names: Iterable[str], wanted: str | None) -> str | None:
    """Return the one of `names` that means the split `wanted` (by default validation), or None.

    Case is ignored, and synonyms such as "val" and "validation" match each other.
    """
    wanted = (wanted or _VALIDATION[0]).lower()
    spellings = next((words for words in _SPLITS if wanted in words), ())
    present = {name.lower(): name for name in names}
    return next((present[word] for word in (wanted, *spellings) if word in present), None)


def preference(split: str | None) -> int:
    """Return a sort key that puts validation first, then test, then photos of no known split, and training last."""
    return next((rank for rank, words in zip((0, 1, 3), _SPLITS, strict=True) if (split or "").lower() in words), 2)


@dataclass(frozen=True)
class SplitChoice:
    """This chooses the split to score among those that a dataset's names show."""

    where: str  # the dataset's name in errors
    wanted: str | None
    declared: str | None = None  # the split that the files are in if nothing else says so
    is_settled: bool = False  # whether all the files are in that split, whatever else says

    def choose[T](self, splits: Mapping[str | None, list[T]]) -> tuple[str | None, list[T]]:
        """Return the split and its members: `wanted`, else the only one, else validation, else test."""
        if self.is_settled:
            return self.declared, [member for members in splits.values() for member in members]
        if splits.keys() == {None}:
            splits = {self.declared: splits[None]}
        named = sorted(name for name in splits if name)
        listed = f"Its splits are: {', '.join(named)}." if named else "It has no splits; leave --split out."
        if self.wanted:
            found = find_split(named, self.wanted)
            if not found and self.wanted.lower() in _TEST:  # `datasets` calls these the test split
                found = next((name for name in named if name.lower() in ("eval", "evaluation")), None)
            if not found:
                raise InputError(f"{self.where} has no split named {self.wanted}.", listed)
        elif len(splits) == 1:
            found = next(iter(splits))
        elif None in splits:
            raise self.outside_error(str(splits[None][0]), f"Move it, or give --split. {listed}")
        elif not (found := find_split(named, None) or find_split(named, "test")):
            raise InputError(f"{self.where} has no validation or test split.", f"Choose one with --split. {listed}")
        return found, splits[found]

    def outside_error(self, name: str, remedy: str) -> InputError:
        """Return the error for a file that belongs to no split."""
        return InputError(f"{printable_path(name)} is in none of the splits of {self.where}.", remedy)
