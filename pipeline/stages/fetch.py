"""Download the source's weights and read its licence and terms, all at the pinned commit."""

from pathlib import Path

from pipeline.sources import licence, origin
from pipeline.sources.records import Fetched, ModelSource, NcnnSource


def run(work: Path, source: ModelSource | NcnnSource, offline: bool) -> Fetched:
    license, model = licence.of(source, offline=offline), origin.files(source, work)
    if isinstance(source, ModelSource):
        model = model.model_copy(update={"resolution": source.resolution})
    return Fetched(model=model, license=license)
