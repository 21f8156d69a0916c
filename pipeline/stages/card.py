"""Render the card and `release.json`, and finish the release folder."""

from pipeline.recipe import Recipe
from pipeline.records import (
    CARD,
    MANIFEST,
    PREDICTIONS,
    Built,
    Configured,
    Converted,
    Evaluated,
    Fetched,
    File,
    Output,
    Sample,
    Source,
    Verified,
)
from pipeline.release import folder, manifest, model_card


def run(
    recipe: Recipe,
    source: Source,
    sample: Sample | None,
    output: Output,
    fetch: Fetched,
    configure: Configured,
    convert: Converted,
    verify: Verified,
    evaluate: Evaluated | None,
) -> Built:
    score = evaluate.score if evaluate else None
    files: dict[str, File | bytes] = dict(convert.files)
    if evaluate:
        files[PREDICTIONS] = evaluate.predictions
    files[CARD] = model_card.render(
        source=source,
        license=fetch.license,
        model=configure,
        verified=verify,
        sample=sample,
        score=score,
        smoke_test=bool(score and recipe.evaluate.is_smoke_test(score.images)),
        repo=output.repo,
    )
    files[MANIFEST] = manifest.render(
        files=files, source=source, fetched=fetch, recipe=recipe, sample=sample, verified=verify, score=score
    )
    return folder.write(output.folder, files)
