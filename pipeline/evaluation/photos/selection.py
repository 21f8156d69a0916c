"""Choose the photos to score, and open no more of a Hub dataset's shards than that takes."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Literal

from pipeline.core.errors import InputError
from pipeline.core.files import File
from pipeline.core.progress import counting
from pipeline.evaluation.photos import readers, subset
from pipeline.evaluation.photos.records import Dataset, Label, Photo
from pipeline.evaluation.records import Sample

_IMAGENET_VAL = re.compile(r"ILSVRC2012_val_[0-9]{8}", re.IGNORECASE)


def select(work: Path, dataset: Dataset, limit: int | Literal["all"], seed: int) -> Sample:
    """Choose a class-balanced sample of at most `limit` photos, and save their list in the folder `work`."""
    names: tuple[str, ...] = ()
    if dataset.kind in ("folder", "samples"):
        photos, complete = readers.loose_photos(dataset), True
    else:
        photos, names, complete = _from_shards(dataset, limit, seed)
    if not photos:
        raise InputError(f"{dataset.name} holds no photos.", "Give another --dataset or --split.")
    unlabelled = [
        photo.id for photo in photos if photo.label == "" or (isinstance(photo.label, int) and photo.label < 0)
    ]
    if unlabelled:
        raise InputError(
            f"{dataset.name} has photos without a label, or with -1: {len(unlabelled)}, such as {unlabelled[0]}.",
            "Choose a labelled --split, or remove them; no photo is skipped.",
        )

    chosen = subset.balanced(photos, len(photos) if limit == "all" else limit, seed)
    (work / "photos.json").write_text(json.dumps(chosen), encoding="ascii")
    sizes = Counter(photo.label for photo in photos)
    labels = tuple(sorted(sizes, key=str))
    return Sample(
        dataset=dataset,
        size=len(chosen),
        seed=seed,
        available=len(photos) if complete else dataset.images,
        class_names=names,
        labels=labels,
        class_sizes=tuple(sizes[label] for label in labels),
        imagenet_val=dataset.imagenet_val or all(_IMAGENET_VAL.search(photo.id) for photo in chosen),
        photos=File.at(work / "photos.json"),
    )


def photos_of(sample: Sample) -> list[Photo]:
    """Return the photos that `select` chose for a sample."""
    return [Photo(*fields) for fields in json.loads(sample.photos.path.read_bytes())]


def _from_shards(dataset: Dataset, limit: int | Literal["all"], seed: int) -> tuple[list[Photo], tuple[str, ...], bool]:
    """Index shards in seeded order, and return their photos, the class names, and whether all were indexed."""
    photos: list[Photo] = []
    per_class: Counter[Label] = Counter()
    class_lists: set[tuple[str, ...]] = set()
    with counting("shards", len(dataset.files)) as advance:
        for seen, file in enumerate(sorted(dataset.files, key=lambda file: subset.rank(seed, file)), 1):
            shard_photos, shard_names = readers.index(dataset, file, surely_needed=limit == "all")
            photos += shard_photos
            per_class.update(photo.label for photo in shard_photos)
            class_lists.add(shard_names or dataset.class_names)
            if len(class_lists) > 1 and not dataset.label_set:
                raise InputError(
                    f"{file} numbers its classes differently from the other shards of {dataset.name}.",
                    "Write all shards with the same class names, or score them one at a time.",
                )
            names = () if dataset.label_set else next(iter(class_lists))
            classes = len(names) or dataset.classes
            # Stop once every class has its quota, since each further shard on the Hub costs requests.
            if dataset.repo and limit != "all" and classes and not subset.quotas(classes, limit, seed) - per_class:
                return photos, names, seen == len(dataset.files)
            advance(1)
    return photos, names, True
