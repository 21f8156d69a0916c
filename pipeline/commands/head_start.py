"""Decode photos into the pixel cache while timm is imported to look a model's name up, which takes seconds.

The resize is guessed from timm's published results. A wrong guess only leaves pixels that this run does not use.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.evaluation import sampling
from pipeline.evaluation.photos import selection
from pipeline.evaluation.photos.records import Dataset
from pipeline.recipe import Recipe
from pipeline.sources import addresses, timm_results


@contextmanager
def decoding_for(name: str, dataset: Dataset, recipe: Recipe, cache: Cache) -> Iterator[None]:
    """Decode the photos during the block, if they are on this machine and `name` is a tag that was never looked up."""
    is_usual = not (cache.refresh or recipe.configure.task) and recipe.configure.resolution == "train"
    waits_for_timm = is_usual and not addresses.was_looked_up(name, cache)
    with ExitStack() as running:
        if waits_for_timm and dataset.path and len(dataset.readings) <= 1 and (steps := timm_results.steps_of(name)):
            from pipeline.evaluation.pixels.feed import FIRST_PHOTOS, Feed

            with suppress(InputError):  # The evaluation reports it, after whatever is wrong with the model.
                photos = selection.photos_of(sampling.subset(dataset, recipe, cache))
                # The evaluation decodes the first ones itself, so that it compares them with the processor.
                running.enter_context(Feed(dataset, photos[FIRST_PHOTOS:], steps, cache))
        yield
