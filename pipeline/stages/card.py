"""Render the card and `release.json`, and finish the release folder."""

from functools import partial
from pathlib import Path

from pipeline.evaluation import prediction_file
from pipeline.recipe import Recipe
from pipeline.records import (
    CARD,
    CURVES,
    MANIFEST,
    PLOT,
    PREDICTIONS,
    Built,
    Configured,
    Evaluated,
    Exported,
    Fetched,
    File,
    Gate,
    License,
    Model,
    Output,
    Sample,
    Score,
    Source,
    Verified,
)
from pipeline.release import folder, manifest, model_card, plot
from pipeline.workdir import Cache


def run(
    cache: Cache,
    recipe: Recipe,
    source: Source,
    sample: Sample | None,
    output: Output,
    versions: dict[str, str],
    fetch: Fetched,
    license: License,
    configure: Configured,
    convert: Model,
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
