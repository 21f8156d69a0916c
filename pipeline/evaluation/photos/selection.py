"""Choose the photos to score, and open no more of a Hub dataset's shards than that takes."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from pipeline.core.errors import InputError
from pipeline.core.files import File
from pipeline.core.progress import counting
from pipeline.evaluation.photos import contents, readers, subset
from pipeline.evaluation.photos.records import Dataset, Label, Photo
from pipeline.evaluation.photos.subset import Design, Drawn, Stratum
from pipeline.evaluation.records import Sample

_IMAGENET_VAL = re.compile(r"ILSVRC2012_val_[0-9]{8}", re.IGNORECASE)


class UnsuitableError(InputError):
    """The task needs several photos of each class, and the dataset has not."""


class _Listing(NamedTuple):
    photos: list[Photo]
    class_names: tuple[str, ...] = ()
    complete: bool = True


def select(
    work: Path,
    dataset: Dataset,
    limit: int | Literal["all"],
    seed: int,
    per_class: int = 1,
    before_download: Callable[[Sample], object] | None = None,
) -> Sample:
    """Choose at most `limit` different photos, and save their list in the folder `work`.

    `before_download` gets a first choice from a Hub dataset, and can refuse it before any photo is fetched.
    """
    design = Design(
        sys.maxsize if limit == "all" else limit, seed, per_class, by_file=bool(dataset.repo and not dataset.archives)
    )
    if per_class > 1 and dataset.multi_label:
        raise _unsuitable(dataset)
    listing = _list(dataset, design)
    _require_labels(dataset, listing.photos)
    drawn, hashes, listed = _draw(dataset, listing, design), contents.Hashes(dataset), len(listing.photos)
    if before_download and dataset.repo:
        before_download(_sample(work, dataset, listing, design, drawn))
    while copies := hashes.copies_among(drawn.photos):
        if dataset.path:  # Other copies would distort the classes' sizes, and local photos are cheap to read.
            copies = hashes.copies_among(listing.photos)
        listing = listing._replace(photos=[photo for photo in listing.photos if photo not in copies])
        drawn = _draw(dataset, listing, design)
    sample = _sample(work, dataset, listing, design, drawn)
    found = {"copies": listed - len(listing.photos), "deep": len(hashes.deep.intersection(drawn.photos))}
    return sample.model_copy(update=found | {"contents": hashes.of_all(drawn.photos)})


def photos_of(sample: Sample) -> list[Photo]:
    """Return the photos that `select` chose for a sample."""
    rows = json.loads(sample.photos.path.read_bytes())
    return [Photo(*row[:-1], tuple(row[-1]) if isinstance(row[-1], list) else row[-1]) for row in rows]  # type: ignore[call-arg]


def _require_labels(dataset: Dataset, photos: list[Photo]) -> None:
    if not photos:
        raise InputError(f"{dataset.name} holds no photos.", "Give another --dataset or --split.")
    missing = {
        label for photo in photos for label in photo.labels if label == "" or (isinstance(label, int) and label < 0)
    }
    if unlabelled := [photo.id for photo in photos if missing and missing.intersection(photo.labels)]:
        raise InputError(
            f"{dataset.name} has photos without a label, or with -1: {len(unlabelled)}, such as {unlabelled[0]}.",
            "Choose a labelled --split, or remove them; no photo is skipped.",
        )


def _class_sizes(dataset: Dataset, listing: _Listing) -> dict[Stratum, int]:
    """Return the size of each stratum. The shards that were read stand for all, unless a preset knows better."""
    seen = Counter(map(subset.stratum, listing.photos))
    if not listing.complete and dataset.classes and dataset.images:
        return dict.fromkeys(seen, dataset.images // dataset.classes)
    return seen


def _draw(dataset: Dataset, listing: _Listing, design: Design) -> Drawn:
    drawn = subset.draw(listing.photos, _class_sizes(dataset, listing), design)
    if design.per_class > 1 and len(drawn.weights) < 2:
        raise _unsuitable(dataset)
    return drawn


def _unsuitable(dataset: Dataset) -> UnsuitableError:
    return UnsuitableError(
        f"{dataset.name} does not have two classes with several different photos each, which recall needs.",
        "Give a --dataset in which each photo has one class, and most classes have five photos or more.",
    )


def _sample(work: Path, dataset: Dataset, listing: _Listing, design: Design, drawn: Drawn) -> Sample:
    (work / "photos.json").write_text(json.dumps(drawn.photos), encoding="ascii")
    seen: set[Label] = {label for photo in listing.photos for label in photo.labels}
    if dataset.multi_label:  # A label that no photo has can still be predicted wrongly.
        seen |= set(range(len(listing.class_names))) if all(isinstance(label, int) for label in seen) else set()
    labels, sizes = tuple(sorted(seen, key=str)), _class_sizes(dataset, listing)
    files = {photo.file for photo in drawn.photos}
    in_few_shards = design.by_file and len(files) < min(len(dataset.files), len(drawn.photos))
    return Sample(
        dataset=dataset,
        size=len(drawn.photos),
        seed=design.seed,
        available=len(listing.photos) if listing.complete else dataset.images,
        class_names=listing.class_names,
        labels=labels,
        class_sizes=tuple(sizes.get(label, 0) for label in labels),
        weights=tuple(drawn.weights.get(label, 1.0) for label in labels),
        shards=len(files) if in_few_shards else None,
        imagenet_val=dataset.imagenet_val or all(_IMAGENET_VAL.search(photo.id) for photo in drawn.photos),
        photos=File.at(work / "photos.json"),
    )


def _list(dataset: Dataset, design: Design) -> _Listing:
    """List the photos. Shards are indexed in seeded order, until the rest can change nothing."""
    if dataset.readings:
        return _Listing(readers.loose_photos(dataset), dataset.class_names)
    photos: list[Photo] = []
    per_class: Counter[Stratum] = Counter()
    class_lists: set[tuple[str, ...]] = set()
    shuffled = True
    with counting("shards", len(dataset.files)) as advance:
        for seen, file in enumerate(sorted(dataset.files, key=lambda file: subset.rank(design.seed, file)), 1):
            shard_photos, shard_names = readers.index(dataset, file, surely_needed=design.size == sys.maxsize)
            photos += shard_photos
            per_class.update(map(subset.stratum, shard_photos))
            class_lists.add(shard_names or dataset.class_names)
            if len(class_lists) > 1 and not dataset.label_set:
                raise InputError(
                    f"{file} numbers its classes differently from the other shards of {dataset.name}.",
                    "Write all shards with the same class names, or score them one at a time.",
                )
            names = () if dataset.label_set else next(iter(class_lists))
            classes = len(names) or dataset.classes or 0
            shuffled = shuffled and _is_shuffled(shard_photos, classes)
            # The score needs the classes' sizes. A preset states them, and shuffled shards show them. A tar shard
            # must be downloaded to be read, so only there is that estimate worth it.
            knows_sizes = dataset.classes or (dataset.kind == "webdataset" and shuffled)
            if dataset.repo and classes and knows_sizes and not subset.quotas(classes, design) - per_class:
                return _Listing(photos, names, seen == len(dataset.files))
            advance(1)
    return _Listing(photos, names)


def _is_shuffled(shard: list[Photo], classes: int) -> bool:
    """Return whether a shard holds every class, and not one after the other."""
    labels = [photo.label for photo in shard]
    return len(set(labels)) == classes < sum(1 for _ in groupby(labels))
