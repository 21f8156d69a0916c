"""Render an ncnn model's card and `release.json`, and finish the release folder."""

from pipeline.checks.records import Verified
from pipeline.core.filenames import CARD, LABELS, MANIFEST
from pipeline.core.files import File
from pipeline.hub.records import License
from pipeline.recipe import Recipe
from pipeline.release import folder, manifest, model_card
from pipeline.release.records import Built, Output
from pipeline.sources.records import Fetched, NcnnSource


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
