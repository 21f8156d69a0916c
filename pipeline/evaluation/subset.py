"""A seeded, class-balanced subset."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Photo(NamedTuple):
    id: str  # unique in its dataset, and safe to publish
    synset: str


def balanced(photos: Sequence[Photo], size: int, seed: int) -> list[Photo]:
    """`size` photos, dealt one per class and round, in the dataset's order.

    Ranked by hash, so the choice is the same in every Python and for any order of `photos`,
    and a larger subset contains a smaller one.
    """

    def rank(value: str) -> bytes:
        return hashlib.sha256(f"{seed}:{value}".encode(errors="surrogateescape")).digest()

    class_rank = {synset: rank(synset) for synset in {photo.synset for photo in photos}}
    dealt: Counter[str] = Counter()
    turn = {}
    for photo in sorted(photos, key=lambda photo: rank(photo.id)):
        turn[photo] = (dealt[photo.synset], class_rank[photo.synset])
        dealt[photo.synset] += 1
    chosen = set(sorted(photos, key=turn.__getitem__)[:size])
    return [photo for photo in photos if photo in chosen]


def fingerprint(photos: Iterable[tuple[str, str]]) -> str:
    """Identifies a set of (synset, content hash) pairs, whatever the files' names, order or container."""
    lines = sorted(f"{synset} {sha256}\n" for synset, sha256 in photos)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
