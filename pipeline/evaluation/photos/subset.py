"""Draw a seeded, class-balanced subset of a dataset's photos."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.evaluation.photos.records import Label, Photo


def rank(seed: int, value: object) -> bytes:
    """Return a sort key for a seeded shuffle that depends neither on the Python version nor on the other values."""
    return hashlib.sha256(f"{seed}:{value}".encode(errors="surrogateescape")).digest()


def balanced(photos: Sequence[Photo], size: int, seed: int) -> list[Photo]:
    """Return `size` photos in the dataset's order, drawn in rounds of one photo per class.

    Every class draws from the files in the same seeded order, so that few shards hold the whole subset. A larger subset
    contains any smaller one with the same seed.
    """
    if size >= len(photos):
        return sorted(photos)
    class_rank = {label: rank(seed, label) for label in {photo.label for photo in photos}}
    taken: Counter[Label] = Counter()
    turn = {}
    for photo in sorted(photos, key=lambda photo: (rank(seed, photo.file), rank(seed, photo.id))):
        turn[photo] = (taken[photo.label], class_rank[photo.label])
        taken[photo.label] += 1
    return sorted(sorted(photos, key=turn.__getitem__)[:size])


def quotas(classes: int, size: int, seed: int) -> Counter[Label]:
    """Return how many photos `balanced` takes of each class index, provided that no class runs short.

    Once that many are found, later files cannot change the subset.
    """
    rounds, extra = divmod(size, classes)
    order = sorted(range(classes), key=lambda label: rank(seed, label))
    return Counter({label: rounds + 1 if position < extra else rounds for position, label in enumerate(order)})


def fingerprint(photos: Iterable[tuple[str, str]]) -> str:
    """Return a hash of (class, content hash) pairs that ignores the files' names, order and format."""
    lines = sorted(f"{name} {sha256}\n" for name, sha256 in photos)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
