"""Render an ncnn model's card and `release.json`, and finish the release folder."""

from pipeline.formats.records import NcnnSource
from pipeline.recipe import Recipe
from pipeline.records import CARD, LABELS, MANIFEST, Built, Fetched, File, License, Output, Verified
from pipeline.release import folder, manifest, model_card


def run(
    recipe: Recipe,
    source: NcnnSource,
    output: Output,
    versions: dict[str, str],
    fetch: Fetched,
    license: License,
    verify: Verified,
) -> Built:
    files: dict[str, File | bytes] = dict(fetch.model.files)
    if source.names:
        files[LABELS] = "".join(" ".join(name.splitlines()) + "\n" for name in source.names).encode()
    files[CARD] = card = model_card.render_ncnn(source, license, verify, recipe, output.repo)
    files[MANIFEST] = manifest.render(
        files=files,
        card=card,
        versions=versions,
        source=source,
        license=license,
        fetched=fetch,
        recipe=recipe,
        verified=verify,
    )
    return folder.write(output.folder, files)
