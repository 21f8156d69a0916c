"""Commit the finished folder, and read it back."""

from pathlib import Path

from pipeline.hub import upload
from pipeline.records import Built, Destination, Published, Record, Source
from pipeline.workdir import Cache


def run(cache: Cache, source: Source, destination: Destination, card: Built) -> Published:
    published = upload.commit(destination, card, f"Release {source.name} from {source.repo}@{source.revision[:12]}")

    def read_back(work: Path) -> Record:
        upload.read_back(published, card.hashes)
        return Record()

    # Also when nothing changed, or a rerun would pass a commit that failed here. A commit is immutable,
    # so one success is enough.
    cache.step("read-back", [published.url, published.commit, card.hashes], Record, read_back)
    return published
