"""A seeded, class-balanced subset."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline.evaluation.photos.layout import SYNSET

LABEL_FIELDS = ("label", "cls", "class", "synset", "wnid", "fine_label", "labels", "target", "category")

Label = int | str  # an index, or a class's synset or name


class Photo(NamedTuple):
    file: str
    start: int  # its row in a parquet file, or its first byte in a tar file
    size: int  # its bytes in a tar file
    id: str  # unique in its dataset; it is for the user, and is never published
    label: Label


def parse_label(text: str) -> Label:
    text = text.strip()
    if text.removeprefix("-").isdecimal() and len(text) < 10:
        return int(text)
    synset = SYNSET.search(text)
    return synset[0].lower() if synset else text


def rank(seed: int, value: object) -> bytes:
    """A seeded order that is the same in every Python, and whatever else is being ordered."""
    return hashlib.sha256(f"{seed}:{value}".encode(errors="surrogateescape")).digest()


def balanced(photos: Sequence[Photo], size: int, seed: int) -> list[Photo]:
    """`size` photos, dealt one per class and round, in the dataset's order.

    Each class deals from the files in their seeded order, so that few shards hold the subset.
    A larger subset contains a smaller one.
    """
    if size >= len(photos):
        return sorted(photos)
    class_rank = {label: rank(seed, label) for label in {photo.label for photo in photos}}
    dealt: Counter[Label] = Counter()
    turn = {}
    for photo in sorted(photos, key=lambda photo: (rank(seed, photo.file), rank(seed, photo.id))):
        turn[photo] = (dealt[photo.label], class_rank[photo.label])
        dealt[photo.label] += 1
    return sorted(sorted(photos, key=turn.__getitem__)[:size])


def quotas(classes: int, size: int, seed: int) -> Counter[Label]:
    """What `balanced` takes of each class index if none runs short. Once these are found, later files cannot matter."""
    rounds, extra = divmod(size, classes)
    order = sorted(range(classes), key=lambda label: rank(seed, label))
    return Counter({label: rounds + (place < extra) for place, label in enumerate(order)})


def fingerprint(photos: Iterable[tuple[str, str]]) -> str:
    """Identifies a set of (class, content hash) pairs, whatever the files' names, order or container."""
    lines = sorted(f"{name} {sha256}\n" for name, sha256 in photos)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
