"""Feed the chosen photos to a model, first in one pass and then again on demand. This imports no torch."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, Self

from PIL import Image

from pipeline.core.cache import Cache
from pipeline.evaluation.photos import readers
from pipeline.evaluation.photos.records import Dataset, Photo
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.pixels.pixel_cache import PixelCache
from pipeline.evaluation.pixels.prefetch import Job, Loaded, Prefetch
from pipeline.models.preprocessing import Preprocessing

FIRST_PHOTOS = 8  # The pixels of this many are compared with the processor's, unless they come from the cache.


class Feed:
    """A feed yields each photo's resized and cropped pixels if it has `steps`, and otherwise its encoded bytes.

    It is a context manager, and starts loading photos as soon as it is entered.
    """

    def __init__(self, dataset: Dataset, photos: Sequence[Photo], steps: Preprocessing | None, cache: Cache) -> None:
        self.photos, self.steps = photos, steps
        self.hashes: list[str] = []  # the SHA-256 of each photo that `all` has yielded so far
        self._first_with: dict[bytes, int] = {}  # the index of the first photo that gave each input
        self._dataset = dataset
        geometry = steps.geometry if steps else None
        self._job = Job(geometry, PixelCache(cache.root / "pixels", cache.key(geometry)[:16]), not cache.refresh)
        self._prefetches = ExitStack()

    def __enter__(self) -> Self:
        self._first_pass = self._start(self.photos)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._prefetches.__exit__(*failure)

    def _start(self, photos: Sequence[Photo]) -> Iterator[Loaded]:
        """Start loading these photos in the background, and return an iterator over them."""
        encoded = zip((photo.id for photo in photos), readers.read(self._dataset, photos), strict=True)
        return iter(self._prefetches.enter_context(Prefetch(self._job, encoded, len(photos))))

    def first_decoded(self) -> list[tuple[Image.Image, bytes]]:
        """Return those of the first photos that were not cached, each as an image and its pixels.

        This does not consume them: `all` still yields every photo.
        """
        first = list(islice(self._first_pass, FIRST_PHOTOS))
        self._first_pass = chain(first, self._first_pass)
        fresh = {photo: loaded.data for photo, loaded in zip(self.photos, first, strict=False) if loaded.decoded}
        sources = zip(fresh, readers.read(self._dataset, list(fresh)), strict=True)
        return [(decoding.decode(p.id, decoding.content(p.id, source)), fresh[p]) for p, source in sources]

    def drop_steps(self) -> None:
        """Restart the feed without `steps`, so that it yields encoded photos for the model's own processor."""
        self._prefetches.close()
        self.steps, self._job = None, self._job._replace(geometry=None)
        self._first_pass = self._start(self.photos)

    def all(self) -> Iterator[Loaded]:
        """Yield every photo once, in order, and record its hash."""
        for loaded in self._first_pass:
            self._first_with.setdefault(hashlib.sha256(loaded.data).digest(), len(self.hashes))
            self.hashes.append(loaded.sha256)
            yield loaded
        self._prefetches.close()

    def distinct(self) -> list[int]:
        """Return the indices of the photos that `all` yielded, without those whose pixels an earlier one had."""
        return list(self._first_with.values())

    def again(self, indices: Sequence[int]) -> Iterator[Loaded]:
        """Yield again the photos at these ascending indices, which `all` has already yielded.

        They come from the pixel cache up to the first one that it lacks, and from the dataset after that.
        """
        for position, index in enumerate(indices):
            sha256, geometry = self.hashes[index], self._job.geometry
            if not geometry or not (pixels := self._job.cache.read(sha256, geometry.nbytes)):
                yield from self._start([self.photos[index] for index in indices[position:]])
                self._prefetches.close()
                return
            yield Loaded(self.photos[index].id, sha256, pixels)
