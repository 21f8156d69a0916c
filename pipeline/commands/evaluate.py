"""`evaluate`: scores any model, with the evaluate stage alone."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.commands import exported, head_start
from pipeline.commands.records import Evaluation
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, reporting_file_errors
from pipeline.core.filenames import CONFIG
from pipeline.core.library_errors import explained
from pipeline.evaluation import prediction_file, sampling, statistics
from pipeline.evaluation.photos import fitting
from pipeline.evaluation.photos.records import Dataset
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models import config_names
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.recipe.values import LABEL_SETS
from pipeline.sources import fetching, resolving, timm_results
from pipeline.sources.records import Origin
from pipeline.stages import evaluate
from pipeline.tasks.base import Labels


class Located(NamedTuple):
    """A model that is on this machine and ready to be scored."""

    shown: str  # its name in the output
    origin: Origin
    model: ModelFiles
    export: exported.Export | None  # set if that is scored in place of the weights


def run(
    name: str,
    recipe: Recipe,
    cache: Cache,
    *,
    label_set: str | None,
    predictions: Path | None,
    export: str | None = None,
) -> Evaluation:
    """Score the model that the user calls `name`. A failed gate raises an error that carries the result."""
    with reporting_file_errors(), housekeeping.in_use():
        if predictions:
            prediction_file.require_writable(predictions)
        label_set = checked_label_set(label_set)
        dataset = sampling.locate_dataset(recipe, cache)
        with head_start.decoding_for(name, dataset, recipe, cache):
            located = locate(name, recipe.fetch.revision, recipe, cache, label_set=label_set, export=export)
        evaluated = score(located, choose_photos(located.model, dataset, recipe, cache), recipe, cache)
        if predictions:
            prediction_file.write(predictions, evaluated.predictions)
        published = timm_results.of_tag(located.origin, recipe.configure.resolution, cache)

    gate = statistics.gate(evaluated.score, recipe.evaluate.expect_top1, published.top1 if published else None)
    result = Evaluation(
        ok=True, model=located.shown, revision=located.origin.revision, gate=gate, **dict(evaluated.score)
    )
    try:
        statistics.enforce(gate)
    except HubshipError as error:
        error.result = result.model_copy(update={"ok": False, "error": error.failure()})
        raise
    return result


def checked_label_set(option: str | None) -> str | None:
    """Return the label set that `--labels` names, and refuse an unknown one."""
    if option is not None and (option := option.lower()) not in LABEL_SETS:
        raise InputError(f"There is no label set named {option}.", f"Give --labels one of: {', '.join(LABEL_SETS)}.")
    return option


def locate(
    name: str, revision: str | None, recipe: Recipe, cache: Cache, *, label_set: str | None, export: str | None = None
) -> Located:
    """Find the model or the export that the user calls `name`, and download it."""
    in_export = exported.locate(name, export, revision, cache)
    found = in_export.origin if in_export else fetching.pin(resolving.identify_model(name, cache), revision)
    given = {"label_set": label_set, "resolution": recipe.configure.resolution}
    model = (in_export.settings if in_export else fetching.cached_files(found, cache)).model_copy(update=given)
    model = model.model_copy(update={"head": _head(found, model, recipe.configure.task, cache)})
    return Located(name if found.local else found.id, found, model, in_export)


def choose_photos(model: ModelFiles, dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    """Return the photos to score, with their labels read in the way that fits the model's classes."""
    if len(dataset.readings) > 1:
        head = model.head or _plain_head(model) or _read_head(model, None, cache)
        dataset = fitting.for_model(dataset, head, cache)
    return sampling.choose_photos(dataset, recipe, cache, model.head)


def score(located: Located, sample: Sample, recipe: Recipe, cache: Cache) -> Evaluated:
    """Score the model or its export, unless the cache holds that score."""
    model, export = located.model, located.export
    return export.score(model, sample, cache) if export else evaluate.score(model, sample, recipe, cache)


def _head(origin: Origin, model: ModelFiles, task: str | None, cache: Cache) -> Labels | None:
    """Return the labels of a backbone or of a model whose task is stated, since they decide which photos are drawn."""
    if not task and _is_plainly_a_classifier(origin, model):  # Its photos are decoded while torch is imported.
        return None
    head = _read_head(model, task, cache)
    return head if task or not head.are_known else None


def _read_head(model: ModelFiles, task: str | None, cache: Cache) -> Labels:
    def read(work: Path) -> Labels:
        from pipeline.evaluation import classifier
        from pipeline.models import folders

        with explained(f"The model in {model.folder} does not load", "Give a Transformers or timm model."):
            (folder := folders.of(model)).require_safe()
            return classifier.head_of(folder, task)

    return cache.step("head", [model, task], Labels, read)


def _plain_head(model: ModelFiles) -> Labels | None:
    """Return the class names in a Transformers config, which tell how to read a dataset without importing torch."""
    config = model.peek(CONFIG)
    with suppress(ValueError, AttributeError, LookupError, TypeError):
        names, independent = tuple(config_names.classes_in_config(config)), config_names.are_independent(config)
        return (
            None if model.label_set else Labels(outputs=len(config["id2label"]), names=names, independent=independent)
        )
    return None


def _is_plainly_a_classifier(origin: Origin, model: ModelFiles) -> bool:
    """Return whether the model is known to have classes, without importing torch."""
    if origin.is_tag:
        return timm_results.is_listed(origin)
    config = model.peek(CONFIG)
    return bool("ForImageClassification" in str(config.get("architectures")) or config.get("label_names"))
