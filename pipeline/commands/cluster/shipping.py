"""Pack what travels between machines: local photos go to a worker, and its records and files come back."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.errors import CheckError
from pipeline.core.filenames import PREDICTIONS
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.evaluation.photos import selection
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models.records import ModelFiles
from pipeline.stages.state import State
from pipeline.stages.table import COMPUTING
from pipeline.targets.records import Exports

PARCEL_BYTES = 64_000_000
_PHOTO_LIST = "photos.json"

type Parcel = list[tuple[str, bytes]]  # (file name, piece) pairs; the pieces of a file are appended in order


def pack_photos(sample: Sample) -> Iterator[Parcel]:
    """Yield the list of the chosen photos and the local files that hold them, in parcels of limited size.

    The files of a Hub dataset are left out, since a worker downloads those itself.
    """
    files = {_PHOTO_LIST: sample.photos.path}
    if root := sample.dataset.path:
        files |= {f"data/{photo.file}": root / photo.file for photo in selection.photos_of(sample)}
    parcel: Parcel = []
    size = 0
    for name, path in files.items():
        parcel.append((name, b""))  # An empty file must be created too.
        with path.open("rb") as stream:
            for piece in iter(partial(stream.read, PARCEL_BYTES), b""):
                parcel.append((name, piece))
                size += len(piece)
                if size >= PARCEL_BYTES:
                    yield parcel
                    parcel, size = [], 0
    yield parcel


def unpack_photos(sample: Sample, parcels: Iterable[Parcel], work: Path) -> Sample:
    """Write the parcels' files into `work`, and return the sample with its paths pointing there."""
    for name, piece in chain.from_iterable(parcels):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        with (work / name).open("ab") as stream:
            stream.write(piece)
    dataset = sample.dataset.model_copy(update={"path": work / "data" if sample.dataset.path else None})
    return sample.model_copy(update={"dataset": dataset, "photos": File.at(work / _PHOTO_LIST)})


class Shipment(NamedTuple):
    """A shipment is what a worker sends back."""

    outputs: dict[str, str]  # as JSON, by the stage's name
    versions: dict[str, str]
    files: dict[str, tuple[str, bytes]]  # the verified hash and the content of each file of the release


class Received(Record):
    """This is a `Shipment` in this machine's cache. The outputs stay JSON, since their paths are the worker's."""

    outputs: dict[str, str]
    versions: dict[str, str]
    files: dict[str, File]


def pack_outputs(state: State) -> Shipment:
    """Return the outputs of the computing stages, with the files that the release takes from them."""
    records = (state.get(ModelFiles), state.get(Exports))
    files = {name: file for record in records if record for name, file in record.files.items()}
    if evaluated := state.get(Evaluated):
        files |= {PREDICTIONS: evaluated.predictions, "outcomes.npy": evaluated.outcomes}
    outputs = {stage.name: output.model_dump_json() for stage in COMPUTING if (output := state.get(stage.output))}
    contents = {name: (file.sha256, file.path.read_bytes()) for name, file in files.items()}
    return Shipment(outputs, state.versions, contents)


def unpack_outputs(work: Path, shipment: Shipment) -> Received:
    """Write the files into `work`, and check that each one still has its verified hash."""
    files = {}
    for name, (sha256, content) in shipment.files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
        files[name] = File.at(work / name)
        if files[name].sha256 != sha256:
            raise CheckError(f"{name} changed on its way from the worker.", "Run the command again with --refresh.")
    return Received(outputs=shipment.outputs, versions=shipment.versions, files=files)


def with_received(state: State, received: Received) -> State:
    """Return the state with a worker's outputs, in which each file that was shipped is the copy on this machine."""
    copies = {file.sha256: dict(file) for file in received.files.values()}

    def with_local_path(fields: dict[str, Any]) -> dict[str, Any]:
        return copies.get(fields["sha256"], fields) if fields.keys() == File.model_fields.keys() else fields

    outputs = (
        stage.output.model_validate(json.loads(received.outputs[stage.name], object_hook=with_local_path))
        for stage in COMPUTING
        if stage.name in received.outputs
    )
    return replace(state.adding(*outputs), versions=received.versions)
