"""Finds photos on which an export can be calibrated and chosen, none of which is scored."""

import json
from contextlib import suppress
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.evaluation import sampling
from pipeline.evaluation.photos import contents, selection
from pipeline.evaluation.records import Sample
from pipeline.recipe import Recipe
from pipeline.tasks.base import Labels

MOST, ENOUGH, FEWEST = 128, 48, 8  # photos
_TRAINING_SHARDS = 4  # at most, since each may have to be downloaded


def set_aside(sample: Sample, recipe: Recipe, head: Labels | None, cache: Cache) -> tuple[Recipe, Sample, Sample]:
    """Return the recipe that draws the photos to score, those photos, and the ones to calibrate on.

    The latter come from the training split, or else from the rest of the scored one. Only if that has too few does the
    scored subset give some up.
    """
    with suppress(InputError):  # Most datasets have no training split, or one that cannot be used.
        if not sample.dataset.training and (found := _of_training_split(sample, recipe, cache)).size >= FEWEST:
            return recipe, sample, _announced(found)
    larger = sampling.choose_photos(sample.dataset, _with(recipe, limit=sample.size + MOST), cache)
    if larger.size < 2 * FEWEST:
        raise InputError(
            f"An int8 export needs {2 * FEWEST} photos or more, to calibrate on some and to measure on the others, and "
            f"{sample.dataset.name} has {larger.size}.",
            "Give a larger --dataset, or one with a training split.",
        )
    if (left := larger.size - max(FEWEST, min(ENOUGH, larger.size // 4))) < sample.size:
        recipe = _with(recipe, limit=left)  # A release records this, so that its claim can be measured again.
        sample = sampling.choose_photos(sample.dataset, recipe, cache, head)
    return recipe, sample, _announced(_without(larger, sample, cache))


def _of_training_split(sample: Sample, recipe: Recipe, cache: Cache) -> Sample:
    settings = _with(recipe, split="train", limit=MOST)
    dataset = sampling.locate_dataset(settings, cache)
    if not dataset.readings:
        every = -(-len(dataset.files) // _TRAINING_SHARDS)
        dataset = dataset.model_copy(update={"files": dataset.files[::every]})
    return _without(sampling.choose_photos(dataset, settings, cache), sample, cache)


def _with(recipe: Recipe, **settings: object) -> Recipe:
    return recipe.model_copy(update={"evaluate": recipe.evaluate.model_copy(update=settings)})


def _without(candidates: Sample, scored: Sample, cache: Cache) -> Sample:
    """Return the candidates whose bytes are not those of a scored photo."""

    def sift(work: Path) -> Sample:
        taken = set(contents.Hashes(scored.dataset).of(selection.photos_of(scored)))
        hashes, every = contents.Hashes(candidates.dataset), selection.photos_of(candidates)
        kept = [photo for photo, sha256 in zip(every, hashes.of(every), strict=True) if sha256 not in taken]
        kept = kept[:: max(1, len(kept) // MOST)]  # A subset with few classes can leave many more.
        (work / "photos.json").write_text(json.dumps(kept), encoding="ascii")
        changes = {"size": len(kept), "photos": File.at(work / "photos.json"), "contents": hashes.of_all(kept)}
        return candidates.model_copy(update=changes)

    return cache.step("calibration", [candidates, scored], Sample, sift)


def _announced(photos: Sample) -> Sample:
    log.info("calibration: %d other photos of %s", photos.size, photos.dataset.name)
    return photos
