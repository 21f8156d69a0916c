"""Draw a seeded subset of a dataset's photos, and say how much of the whole each one stands for."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pipeline.evaluation.photos.records import Label, Photo

type Stratum = Label | None  # a class; photos with several labels are all drawn from the stratum None


class Design(NamedTuple):
    """A design says how photos are drawn."""

    size: int
    seed: int
    per_class: int = 1  # Above 1, whole classes are left out so that each of the others gets this many photos.
    by_file: bool = False  # whether all classes use up one shard before the next, which saves downloads


class Drawn(NamedTuple):
    """The chosen photos in the dataset's order, and how many of the split one photo of each stratum stands for."""

    photos: list[Photo]
    weights: dict[Stratum, float]


def stratum(photo: Photo) -> Stratum:
    """Return the group from which the photo is drawn."""
    return None if isinstance(photo.label, tuple) else photo.label


def rank(seed: int, value: object) -> bytes:
    """Return a sort key for a seeded shuffle that depends neither on the Python version nor on the other values."""
    return hashlib.sha256(f"{seed}:{value}".encode(errors="surrogateescape")).digest()


def draw(photos: Sequence[Photo], sizes: Mapping[Stratum, int], design: Design) -> Drawn:
    """Draw from `photos`, which are all or some of a split whose classes have these `sizes`.

    Half of the subset is shared out equally between the classes, and half by their sizes, so that neither a rare class
    nor the score of the whole split rests on a few photos. A larger subset contains any smaller one.
    """
    if design.per_class > 1:  # Such a score is of the subset alone, so its classes count the same.
        sizes = dict.fromkeys(_classes_with_several(sizes, design), 1)
        photos = [photo for photo in photos if photo.label in sizes]
    if design.size >= len(photos):
        return Drawn(sorted(photos), dict.fromkeys(sizes, 1.0))
    total, seed = sum(sizes.values()), design.seed
    shares = {label: 1 / len(sizes) + size / total for label, size in sizes.items()}
    # Each class takes turns at a pace that follows its share, from a seeded start, so that even a class with less
    # than one turn has a known chance.
    turns = {label: int.from_bytes(rank(seed, label)[:4]) / 2**32 for label in sizes}
    times = []
    for photo in sorted(photos, key=lambda one: (rank(seed, one.file) if design.by_file else b"", rank(seed, one.id))):
        times.append((turns[label := stratum(photo)] / shares[label], photo))
        turns[label] += 1
    times.sort()
    end = times[design.size][0]
    weights = {label: max(1.0, size / (end * shares[label])) for label, size in sizes.items()}
    return Drawn(sorted(photo for _, photo in times[: design.size]), weights)


def _classes_with_several(sizes: Mapping[Stratum, int], design: Design) -> list[Stratum]:
    """Return the fewest classes, in seeded order, that fill the subset. One with a single photo is left out."""
    chosen: list[Stratum] = []
    filled = 0
    for label in sorted((label for label, size in sizes.items() if size > 1), key=lambda one: rank(design.seed, one)):
        if filled >= design.size and len(chosen) > 1:
            break
        chosen.append(label)
        filled += min(sizes[label], design.per_class)
    return chosen


def quotas(classes: int, design: Design) -> Counter[Stratum]:
    """Return how many photos `draw` takes of each class index if all classes are large and of one size."""
    used = min(classes, max(2, math.ceil(design.size / design.per_class)))
    rounds, extra = divmod(design.size, used)
    order = sorted(range(classes), key=lambda label: rank(design.seed, label))[:used]
    return Counter({label: rounds + 1 if position < extra else rounds for position, label in enumerate(order)})


def fingerprint(photos: Iterable[tuple[str, str]]) -> str:
    """Return a hash of (class, content hash) pairs that ignores the files' names, order and format."""
    lines = sorted(f"{name} {sha256}\n" for name, sha256 in photos)
    return hashlib.sha256("".join(lines).encode()).hexdigest()
