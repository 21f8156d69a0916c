"""Chooses a release's photos: those that are scored or that exports are compared on, and those for calibration."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, MachineError
from pipeline.core.progress import log
from pipeline.evaluation import calibration, sampling
from pipeline.evaluation.photos.records import Dataset
from pipeline.evaluation.photos.selection import UnsuitableError
from pipeline.evaluation.records import Sample
from pipeline.recipe import Recipe
from pipeline.targets.base import Target
from pipeline.tasks.base import Labels


class Chosen(NamedTuple):
    """The photos of one release."""

    recipe: Recipe  # with a lower limit if the scored subset gave photos up for calibration
    sample: Sample | None
    calibration: Sample | None
    why_unscored: str | None  # set for a backbone that no photos at hand can score


def locate(recipe: Recipe, cache: Cache, *, pushing: bool) -> Dataset:
    """Return the dataset, unless it is already known to be too small for the accuracy that a push would claim."""
    dataset = sampling.locate_dataset(recipe, cache)
    if pushing and (sizes := [size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)]):
        recipe.evaluate.require_claim(min(sizes), dataset.name)
    return dataset


def choose(
    dataset: Dataset | None,
    head: Labels | None,
    exports: Sequence[Target],
    recipe: Recipe,
    cache: Cache,
    *,
    pushing: bool,
) -> Chosen:
    """Choose the photos, which may download them. `head` is None for a model that is not scored."""
    sample = calibration_photos = why_unscored = None
    if head:
        try:
            sample = sampling.choose_photos(dataset or sampling.locate_dataset(recipe, cache), recipe, cache, head)
        except HubshipError as error:
            why_unscored, head = _why_unscored(error, head, has_dataset=recipe.evaluate.dataset != "auto"), None
    if not sample and dataset and exports:
        sample = sampling.choose_photos(dataset, recipe, cache)
    if not sample and (lossy := [target.name for target in exports if target.is_lossy]):
        raise InputError(
            f"--export {lossy[-1]} is published only after it was measured on real photos, and there are none.",
            "Give --dataset. With --skip evaluate too, its classes need not be the model's.",
        )
    if sample and any(target.needs_calibration for target in exports):
        recipe, sample, calibration_photos = calibration.set_aside(sample, recipe, head, cache)
    if sample and head:
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        sampling.screen(sample, head, cache)
    return Chosen(recipe, sample, calibration_photos, why_unscored)


def _why_unscored(error: HubshipError, head: Labels, *, has_dataset: bool) -> str:
    """Return why a backbone is released without a score, or raise the error if the user counts on one."""
    if head.are_known or isinstance(error, MachineError) or (has_dataset and not isinstance(error, UnsuitableError)):
        raise error
    log.info("dataset: %s", error.cause)
    reason = (
        "it lacks several photos of each class" if has_dataset else "none with several photos of each class is at hand"
    )
    return f"no accuracy is claimed: recall needs a dataset, and {reason}"
