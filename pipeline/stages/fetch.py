"""Download the source's weights and read its licence and terms, all at the pinned commit."""

from pathlib import Path

from pipeline.formats.records import NcnnSource
from pipeline.records import Fetched, Source
from pipeline.sources import licence, origin


def run(work: Path, source: Source | NcnnSource, offline: bool) -> Fetched:
    license, model = licence.of(source, offline=offline), origin.files(source, work)
    if isinstance(source, Source):
        model = model.model_copy(update={"resolution": source.resolution})
    return Fetched(model=model, license=license)
