"""Hash the contents of photos, so that a copy counts once and a cached score is reused only for the same photos."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched, chain
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.evaluation.inference import machine
from pipeline.evaluation.photos import readers
from pipeline.evaluation.photos.records import Dataset, Photo
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.records import Sample

_CHUNK = 32  # photos per task; handing them to a thread one by one takes longer than hashing them


class Hashes:
    """This reads photos of one dataset, each only once, and remembers their SHA-256."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._known: dict[Photo, str] = {}
        self.deep: set[Photo] = set()  # those that were read and have over 8 bits per sample

    def of(self, photos: Sequence[Photo]) -> list[str]:
        """Return each photo's hash."""
        unread = sorted(photo for photo in photos if photo not in self._known)
        chunks = batched(zip(unread, readers.read(self._dataset, unread), strict=True), _CHUNK, strict=False)
        with ThreadPoolExecutor(threads := min(8, machine.cores())) as pool:
            found = chain.from_iterable(pool.map(self._hashed, chunks, buffersize=2 * threads))
            self._known.update(zip(unread, found, strict=True))
        return [self._known[photo] for photo in photos]

    def _hashed(self, chunk: Iterable[tuple[Photo, Path | bytes]]) -> list[str]:
        hashes = []
        for photo, encoded in chunk:
            hashes.append(hashlib.sha256(content := decoding.content(photo.id, encoded)).hexdigest())
            with suppress(InputError):  # A photo that cannot be read is reported if it is chosen.
                self.deep.update([photo] if decoding.is_deep(photo.id, content) else [])
        return hashes

    def copies_among(self, photos: Sequence[Photo]) -> set[Photo]:
        """Return those of the photos that have the same bytes as an earlier one, in the dataset's order."""
        last_first = sorted(photos, reverse=True)
        originals = dict(zip(self.of(last_first), last_first, strict=True))
        return set(photos).difference(originals.values())

    def of_all(self, photos: Sequence[Photo]) -> str:
        """Return one hash of all these photos."""
        return _combined(self.of(photos))


def require_same(sample: Sample, hashes: Iterable[str]) -> None:
    """Raise unless the scored photos, which have these hashes, are the ones that the score will be cached for."""
    if _combined(hashes) != sample.contents:
        raise InputError(
            f"Photos of {sample.dataset.name} changed after they were chosen.", "Run the command again with --refresh."
        )


def _combined(hashes: Iterable[str]) -> str:
    """Return one hash of all these hashes, in their order."""
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
