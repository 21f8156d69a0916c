"""What travels between machines: local photos to a worker, and its records and files back."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.errors import CheckError
from pipeline.core.filenames import PREDICTIONS
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.evaluation.photos import selection
from pipeline.evaluation.records import Sample
from pipeline.stages import runner

PARCEL_BYTES = 64_000_000
_LIST = "photos.json"

type Parcel = list[tuple[str, bytes]]  # pieces of files, to be appended in order


def pack_photos(sample: Sample) -> Iterator[Parcel]:
    """The list of the chosen photos, and the local files that hold them. A worker downloads a Hub dataset itself."""
    files = {_LIST: sample.photos.path}
    if root := sample.dataset.path:
        files |= {f"data/{photo.file}": root / photo.file for photo in selection.photos_of(sample)}
    parcel: Parcel = []
    size = 0
    for name, path in files.items():
        parcel.append((name, b""))
        with path.open("rb") as stream:
            for piece in iter(partial(stream.read, PARCEL_BYTES), b""):
                parcel.append((name, piece))
                if (size := size + len(piece)) >= PARCEL_BYTES:
                    yield parcel
                    parcel, size = [], 0
    yield parcel


def unpack_photos(sample: Sample, parcels: Iterable[Parcel], work: Path) -> Sample:
    for name, piece in (piece for parcel in parcels for piece in parcel):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        with (work / name).open("ab") as stream:
            stream.write(piece)
    dataset = sample.dataset.model_copy(update={"path": sample.dataset.path and work / "data"})
    return sample.model_copy(update={"dataset": dataset, "photos": File.at(work / _LIST)})


class Stages(NamedTuple):
    records: dict[str, str]  # as JSON, by stage
    versions: dict[str, str]
    files: dict[str, tuple[str, bytes]]  # of the release: each one's proven hash, and its content


class Proven(Record):
    """`Stages` in this machine's cache. The records stay JSON, since the paths in them are a worker's."""

    records: dict[str, str]
    versions: dict[str, str]
    files: dict[str, File]


def pack_stages(known: runner.Known, names: Iterable[str]) -> Stages:
    files = dict(known["convert"].files) if known["convert"] else {}
    files |= known["export"].files if known["export"] else {}
    files |= {PREDICTIONS: known["evaluate"].predictions} if known["evaluate"] else {}
    return Stages(
        {name: known[name].model_dump_json() for name in names if known[name]},
        known["versions"],
        {name: (file.sha256, file.path.read_bytes()) for name, file in files.items()},
    )


def unpack_stages(work: Path, stages: Stages) -> Proven:
    files = {}
    for name, (sha256, content) in stages.files.items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_bytes(content)
        files[name] = File.at(work / name)
        if files[name].sha256 != sha256:
            raise CheckError(f"{name} changed on its way from the worker.", "Run the command again with --refresh.")
    return Proven(records=stages.records, versions=stages.versions, files=files)


def known_from(proven: Proven) -> runner.Known:
    stages = (stage for stage in runner.STAGES if stage.name in proven.records)
    known: dict[str, Any] = {s.name: s.returns.model_validate_json(proven.records[s.name]) for s in stages}
    for stage in known.keys() & {"convert", "export"}:
        files = {name: proven.files[name] for name in known[stage].files}
        known[stage] = known[stage].model_copy(update={"files": files})
    if evaluated := known.get("evaluate"):
        known["evaluate"] = evaluated.model_copy(update={"predictions": proven.files[PREDICTIONS]})
    return known | {"versions": proven.versions}
