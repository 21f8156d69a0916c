"""Hash the contents of the chosen photos, so that a cached score is reused only for the same photos."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.evaluation.inference import machine
from pipeline.evaluation.photos import readers, selection
from pipeline.evaluation.photos.records import Photo
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.records import Sample

_CHUNK = 32  # photos per task; handing them to a thread one by one takes longer than hashing them


def with_content_hash(sample: Sample) -> Sample:
    """Return the sample with `contents` set. A Hub dataset needs no hash, since its commit identifies the photos."""
    if not sample.dataset.path:
        return sample
    photos = selection.photos_of(sample)
    chunks = batched(zip(photos, readers.read(sample.dataset, photos), strict=True), _CHUNK, strict=False)
    with ThreadPoolExecutor(threads := min(8, machine.cores())) as pool:
        contents = _combined(pool.map(_joined_hashes, chunks, buffersize=2 * threads))
    return sample.model_copy(update={"contents": contents})


def require_same(sample: Sample, hashes: Iterable[str]) -> None:
    """Raise unless the scored photos, which have these hashes, are the ones that the score will be cached for."""
    if sample.contents and _combined(hashes) != sample.contents:
        raise InputError(
            f"Photos of {sample.dataset.name} changed after they were chosen.", "Run the command again with --refresh."
        )


def _joined_hashes(chunk: Iterable[tuple[Photo, Path | bytes]]) -> str:
    """Return the photos' SHA-256 hashes, concatenated."""
    return "".join(hashlib.sha256(decoding.content(photo.id, encoded)).hexdigest() for photo, encoded in chunk)


def _combined(hashes: Iterable[str]) -> str:
    """Return one hash of all these hashes, in their order."""
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
