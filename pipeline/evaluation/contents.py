"""One hash for the contents of the chosen photos, by which a cached score knows them."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.evaluation.inference import machine
from pipeline.evaluation.photos import readers, selection
from pipeline.evaluation.photos.subset import Photo
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.records import Sample

_CHUNK = 32  # photos; handing them to a thread one by one takes longer than hashing them


def hashed(sample: Sample) -> Sample:
    """Return the sample with its `contents`. A dataset on the Hub has its commit instead."""
    if not sample.dataset.path:
        return sample
    photos = selection.photos_of(sample)
    chunks = batched(zip(photos, readers.read(sample.dataset, photos), strict=True), _CHUNK, strict=False)
    with ThreadPoolExecutor(threads := min(8, machine.cores())) as pool:
        contents = _combined(pool.map(_hashes, chunks, buffersize=2 * threads))
    return sample.model_copy(update={"contents": contents})


def require_same(sample: Sample, hashes: Iterable[str]) -> None:
    """Raise unless the photos that were scored, with these hashes, are those that the score will be cached for."""
    if sample.contents and _combined(hashes) != sample.contents:
        raise InputError(
            f"Photos of {sample.dataset.name} changed after they were chosen.", "Run the command again with --refresh."
        )


def _hashes(chunk: Iterable[tuple[Photo, Path | bytes]]) -> str:
    return "".join(hashlib.sha256(decoding.content(photo.id, encoded)).hexdigest() for photo, encoded in chunk)


def _combined(hashes: Iterable[str]) -> str:
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
