"""Finds the dataset that a recipe names, and chooses the photos to score."""

from functools import partial
from pathlib import Path

from pipeline import tasks
from pipeline.core.cache import Cache
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation.photos import catalog, selection
from pipeline.evaluation.photos.records import Dataset
from pipeline.evaluation.records import Sample
from pipeline.recipe import Recipe
from pipeline.tasks.base import Labels


def locate_dataset(recipe: Recipe, cache: Cache) -> Dataset:
    """Return the dataset, once it is known to be reachable."""
    with recipe.blaming("evaluate.dataset"):
        return catalog.locate(recipe.evaluate, cache)


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache, head: Labels | None = None) -> Sample:
    """Return the subset for a model with this head, or else for any classifier. This downloads the chosen photos.

    If the dataset's labels can be read in several ways, the caller first settles that with `fitting.for_model`.
    """
    sample = subset(dataset, recipe, cache, head)
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


def subset(dataset: Dataset, recipe: Recipe, cache: Cache, head: Labels | None = None) -> Sample:
    """Return what `choose_photos` does, without telling the user."""
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed
    per_class = tasks.of(head).photos_per_class if head else 1

    def choose(work: Path) -> Sample:
        check = partial(_require_classes, head=head) if head else None
        return selection.select(work, dataset, limit, seed, per_class, check)

    return cache.step("photos", [dataset, limit, seed, per_class], Sample, choose)


def screen(sample: Sample, head: Labels, cache: Cache) -> None:
    """Refuse photos of classes that the model lacks, and local ones that are no images, without decoding any."""

    def check(work: Path) -> Record:
        from pipeline.evaluation.pixels import decoding

        _require_classes(sample, head)
        if sample.dataset.has_loose_photos and sample.dataset.path:
            for photo in selection.photos_of(sample):
                decoding.check_header(photo.id, sample.dataset.path / photo.file)
        return Record()

    cache.step("screen", [sample, head], Record, check)


def _require_classes(sample: Sample, head: Labels) -> None:
    if head.are_known:
        from pipeline.evaluation import truths

        truths.match(sample, head)
