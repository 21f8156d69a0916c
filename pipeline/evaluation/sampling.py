"""Finds the dataset that a recipe names, and chooses the photos to score."""

from pathlib import Path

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


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    """Return the class-balanced subset. This may download some of the dataset's shards."""
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed

    def choose(work: Path) -> Sample:
        from pipeline.evaluation import contents

        return contents.with_content_hash(selection.select(work, dataset, limit, seed))

    sample = cache.step("photos", [dataset, limit, seed], Sample, choose)
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


def screen(sample: Sample, head: Labels, cache: Cache) -> None:
    """Refuse photos of classes that the model lacks, and local ones that are no images, without decoding any."""

    def check(work: Path) -> Record:
        from pipeline.evaluation import classes
        from pipeline.evaluation.pixels import decoding
        from pipeline.models import labels

        classes.match(sample, labels.names_of(head), head.label_set)
        if sample.dataset.kind == "folder" and sample.dataset.path:
            for photo in selection.photos_of(sample):
                decoding.check_header(photo.id, sample.dataset.path / photo.file)
        return Record()

    cache.step("screen", [sample, head], Record, check)
