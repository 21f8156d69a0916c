"""The chosen photos as a model's input, in one pass and then on demand. Imports no torch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, Self

from PIL import Image

from pipeline.core.cache import Cache
from pipeline.evaluation.photos import readers
from pipeline.evaluation.photos.subset import Photo
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.pixels.pixel_cache import PixelCache
from pipeline.evaluation.pixels.prefetch import Job, Loaded, Prefetch
from pipeline.evaluation.records import Dataset
from pipeline.models.preprocessing import Preprocessing


class Feed:
    """With `steps` it gives pixels, and without them the photos as they were read."""

    def __init__(self, dataset: Dataset, photos: Sequence[Photo], steps: Preprocessing | None, cache: Cache) -> None:
        self.photos, self.steps = photos, steps
        self.hashes: list[str] = []  # of the photos that the pass has reached
        self._dataset = dataset
        geometry = steps.geometry if steps else None
        self._job = Job(geometry, PixelCache(cache.root / "pixels", cache.key(geometry)[:16]), not cache.refresh)
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._pass = self._start(self.photos)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open.__exit__(*failure)

    def _start(self, photos: Sequence[Photo]) -> Iterator[Loaded]:
        encoded = zip((photo.id for photo in photos), readers.read(self._dataset, photos), strict=True)
        return iter(self._open.enter_context(Prefetch(self._job, encoded, len(photos))))

    def first_decoded(self, count: int) -> list[tuple[Image.Image, bytes]]:
        """Those of the first photos that were decoded in this run, each with its pixels."""
        first = list(islice(self._pass, count))
        self._pass = chain(first, self._pass)
        fresh = {photo: loaded.data for photo, loaded in zip(self.photos, first, strict=False) if loaded.decoded}
        sources = zip(fresh, readers.read(self._dataset, list(fresh)), strict=True)
        return [(decoding.decode(p.id, decoding.content(p.id, source)), fresh[p]) for p, source in sources]

    def drop_steps(self) -> None:
        """Start again without them."""
        self._open.close()
        self.steps, self._job = None, self._job._replace(geometry=None)
        self._pass = self._start(self.photos)

    def all(self) -> Iterator[Loaded]:
        for loaded in self._pass:
            self.hashes.append(loaded.sha256)
            yield loaded
        self._open.close()

    def again(self, places: Sequence[int]) -> Iterator[Loaded]:
        """Photos that the pass has seen, in the dataset's order: from the cache up to the first that it lacks."""
        for done, place in enumerate(places):
            sha256, geometry = self.hashes[place], self._job.geometry
            if not geometry or not (pixels := self._job.cache.read(sha256, geometry.nbytes)):
                yield from self._start([self.photos[place] for place in places[done:]])
                self._open.close()
                return
            yield Loaded(self.photos[place].id, sha256, pixels)
