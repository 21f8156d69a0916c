"""Render the card and `release.json`, and finish the release folder."""

from functools import partial
from pathlib import Path

from pipeline.checks.records import Verified
from pipeline.core.cache import Cache
from pipeline.core.filenames import CARD, CURVES, MANIFEST, PLOT, PREDICTIONS
from pipeline.core.files import File
from pipeline.evaluation import prediction_file
from pipeline.evaluation.records import Evaluated, Gate, Sample, Score
from pipeline.hub.records import License
from pipeline.models.records import Configured, ModelFiles
from pipeline.recipe import Recipe
from pipeline.release import folder, manifest, model_card, plot
from pipeline.release.records import Built, Output
from pipeline.sources.records import Fetched, ModelSource
from pipeline.targets.records import Exported


def run(
    cache: Cache,
    recipe: Recipe,
    source: ModelSource,
    sample: Sample | None,
    output: Output,
    versions: dict[str, str],
    fetch: Fetched,
    license: License,
    configure: Configured,
    convert: ModelFiles,
    verify: Verified,
    export: Exported | None,
    evaluate: Evaluated | None,
    gate: Gate | None,
) -> Built:
    score = evaluate.score.model_copy(update={"split": sample.dataset.published_split}) if evaluate and sample else None
    smoke_test = bool(score and recipe.evaluate.is_smoke_test(score.images))
    files: dict[str, File | bytes] = {**convert.files, **(export.files if export else {})}
    if source.curves:
        files[CURVES] = source.curves
    if evaluate:
        files[PREDICTIONS] = prediction_file.without_names(evaluate.predictions)
        files[PLOT] = cache.step("plot", [score, smoke_test], File, partial(_plot, evaluate.score, smoke_test))
    files[CARD] = card = model_card.render(
        source=source,
        license=license,
        model=configure,
        verified=verify,
        exports=export.checks if export else (),
        sample=sample,
        score=score,
        smoke_test=smoke_test,
        gate=gate,
        recipe=recipe,
        repo=output.repo,
    )
    files[MANIFEST] = manifest.render(
        files=files,
        card=card,
        versions=versions,
        source=source,
        license=license,
        fetched=fetch,
        recipe=recipe,
        sample=sample,
        verified=verify,
        exports=export.checks if export else (),
        score=score,
        gate=gate,
    )
    return folder.write(output.folder, files)


def _plot(score: Score, smoke_test: bool, work: Path) -> File:
    return plot.draw(work / PLOT, score, smoke_test)
