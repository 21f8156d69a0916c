"""Read WebDataset tar shards, in which the files that share a name up to the first dot are a photo and its label."""

import json
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import damage, layout
from pipeline.evaluation.photos.records import LABEL_FIELDS, Dataset, Label, Photo, parse_label

MAX_LABEL_BYTES = 1 << 20


def index(dataset: Dataset, file: str, path: Path) -> list[Photo]:
    """Return a shard's photos in the order in which they are stored, without decoding any."""
    images: dict[str, list[tarfile.TarInfo]] = defaultdict(list)
    labels: dict[str, dict[str, Label]] = defaultdict(dict)
    limit = limits.max_unpacked_bytes(path.stat().st_size)
    with _opened(dataset, file, path) as archive:
        for member in archive:
            if member.offset_data + member.size > limit:
                raise ValueError(limits.TOO_DENSE)
            name = member.name.removeprefix("./")
            if member.isdir() or layout.is_hidden(name):
                continue
            folder, slash, base = name.rpartition("/")
            key, field = folder + slash + base.partition(".")[0], base.rpartition(".")[2].lower()
            if name.lower().endswith(layout.PHOTOS):
                images[key].append(member)
            elif field in (*LABEL_FIELDS, "json", "txt") and member.isfile() and member.size <= MAX_LABEL_BYTES:
                labels[key] |= _label_fields(field, archive.extractfile(member).read().decode("utf-8-sig"))
        # tarfile stops silently at a bad header, so check that it reached the zero block that ends an archive.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short or damaged")

    photos = []
    for key in images.keys() | {key for key, fields in labels.items() if fields.keys() - {"txt"}}:
        if len(images[key]) != 1 or images[key][0].size > limits.MAX_PHOTO_BYTES:
            raise InputError(
                f"The sample {key} in {file} does not have exactly one photo of at most 1 GB.",
                f"Give each sample one file that ends in {', '.join(layout.PHOTOS)}.",
            )
        member = images[key][0]
        label = _choose_label(dataset, key, labels[key])
        photos.append(Photo(file, member.offset_data, member.size, printable_path(f"{file}#{key}"), label))
    return sorted(photos)


def _label_fields(field: str, text: str) -> dict[str, Label]:
    """Return the possible labels, by field name, in a file with the extension `field`."""
    document = json.loads(text) if field == "json" else {field: text}
    entries = document.items() if isinstance(document, dict) else ()
    known = (*LABEL_FIELDS, "txt")
    return {key: parse_label(str(value)) for key, value in entries if key in known and isinstance(value, int | str)}


def _choose_label(dataset: Dataset, key: str, fields: dict[str, Label]) -> Label:
    """Return a sample's label: an index if the dataset says what indices mean, and otherwise preferably a name.

    A text file comes last, since it may be a caption. A sample without any label gets -1.
    """
    found = [fields[field] for field in LABEL_FIELDS if field in fields]
    found += [synset.lower() for synset in layout.SYNSET.findall(key)] + ([fields["txt"]] if "txt" in fields else [])
    wanted = int if dataset.label_set or dataset.class_names else str
    return next((label for label in found if isinstance(label, wanted)), found[0] if found else -1)


def read(dataset: Dataset, path: Path, photos: Sequence[Photo]) -> Iterator[bytes]:
    """Yield the encoded bytes of `photos`, which all lie in the shard at `path`."""
    with _opened(dataset, photos[0].file, path) as archive:
        for photo in photos:
            archive.fileobj.seek(photo.start)
            yield archive.fileobj.read(photo.size)


@contextmanager
def _opened(dataset: Dataset, file: str, path: Path) -> Iterator[Any]:
    """Open a shard, and turn a failure to read it into an `InputError`."""
    errors = (tarfile.TarError, EOFError, zlib.error, ValueError, RecursionError)
    with damage.reporting(file, dataset.name, *errors), tarfile.open(path) as archive:
        yield archive
