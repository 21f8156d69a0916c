"""`evaluate`: scores any model, with the evaluate stage alone."""

from pathlib import Path

from pipeline.commands.records import Evaluation
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, reporting_file_errors
from pipeline.evaluation import prediction_file, sampling, statistics
from pipeline.recipe import Recipe
from pipeline.recipe.values import LABEL_SETS
from pipeline.sources import fetching, resolving
from pipeline.stages import evaluate


def run(name: str, recipe: Recipe, cache: Cache, *, label_set: str | None, predictions: Path | None) -> Evaluation:
    """Score the model that the user calls `name`. A failed gate raises an error that carries the result."""
    if label_set is not None and (label_set := label_set.lower()) not in LABEL_SETS:
        raise InputError(f"There is no label set named {label_set}.", f"Give --labels one of: {', '.join(LABEL_SETS)}.")
    with reporting_file_errors(), housekeeping.in_use():
        if predictions:
            prediction_file.require_writable(predictions)
        dataset = sampling.locate_dataset(recipe, cache)
        found = fetching.pin(resolving.identify_model(name, cache), recipe.fetch.revision)
        given = {"label_set": label_set, "resolution": recipe.configure.resolution}
        model = fetching.cached_files(found, cache).model_copy(update=given)
        evaluated = evaluate.score(model, sampling.choose_photos(dataset, recipe, cache), recipe, cache)
        if predictions:
            prediction_file.write(predictions, evaluated.predictions)

    gate, shown = statistics.gate(evaluated.score, recipe.evaluate.expect_top1), name if found.local else found.id
    result = Evaluation(ok=True, model=shown, revision=found.revision, gate=gate, **dict(evaluated.score))
    try:
        statistics.enforce(gate)
    except HubshipError as error:
        error.result = result.model_copy(update={"ok": False, "error": error.failure()})
        raise
    return result
