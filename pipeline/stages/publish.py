"""Commit the finished folder, and read it back."""

from pathlib import Path

from pipeline.hub import upload
from pipeline.recipe import Recipe
from pipeline.records import Built, Destination, Evaluated, Published, Record, Source
from pipeline.workdir import Cache


def run(
    cache: Cache, recipe: Recipe, source: Source, destination: Destination, evaluate: Evaluated | None, card: Built
) -> Published:
    if evaluate:  # the preflight could only go by the size that a Hub dataset should have
        recipe.evaluate.require_claim(evaluate.score.images, evaluate.score.dataset)
    published = upload.commit(destination, card, f"Release {source.name} from {source.repo}@{source.revision[:12]}")

    def read_back(work: Path) -> Record:
        upload.read_back(published, card.hashes)
        return Record()

    # Also when nothing changed, or a rerun would pass a commit that failed here. A commit is immutable,
    # so one success is enough.
    cache.step("read-back", [published.url, published.commit, card.hashes], Record, read_back)
    return published
