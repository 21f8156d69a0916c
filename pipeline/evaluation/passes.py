"""Answer a sample's photos in fp32, or in a cheaper first pass whose close calls are then rerun in fp32."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from pipeline.core.progress import counting, log
from pipeline.evaluation.inference import rechecks
from pipeline.evaluation.inference.answers import Answers
from pipeline.evaluation.inference.engines import Cheaper, Engine
from pipeline.evaluation.inference.streams import Streams
from pipeline.evaluation.photos import subset
from pipeline.evaluation.pixels.batches import Collate
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.evaluation.records import Rechecks

_PHOTOS_IN_THE_TRIAL = 32  # These run in fp32 first, and show whether a first pass would pay.


class Method(NamedTuple):
    """This says what computed the answers that were not rechecked."""

    forward: str
    precision: str
    device: str

    @classmethod
    def of(cls, engine: Engine) -> Self:
        """Return the method of answers that come from this engine."""
        return cls(engine.name, engine.precision, next(iter(engine.forwards)).type)


class Answered(NamedTuple):
    """This holds an answer for each photo, and how they were computed."""

    answers: Answers
    method: Method
    rechecks: Rechecks | None = None


@dataclass(frozen=True)
class Passes:
    """This runs engines over the photos of one feed."""

    runner: Streams
    collate: Collate
    feed: Feed
    references: np.ndarray | None  # each photo's right output, if only the best outputs are kept
    seed: int
    exact: Engine

    def answer(self, photos: Iterator[Loaded], cheaper: Cheaper | None) -> Answered:
        """Answer all `photos`, with a first pass by `cheaper` unless too many would be close calls."""
        every = np.arange(len(self.feed.photos))
        size = math.ceil(_PHOTOS_IN_THE_TRIAL / self.runner.batch) * self.runner.batch  # so that no batch is padded
        if not cheaper or len(every) <= 2 * size:  # A GPU's first batch can hold most of the photos.
            return Answered(self._run(self.exact, photos, every), Method.of(self.exact))
        trial = list(islice(photos, size))
        known = self._run(self.exact, trial, every[:size])
        if rechecks.would_pay(known, cheaper.precision) and (quick := cheaper.build()):
            tried = self._run(quick, trial, every[:size])
            if rechecks.would_pay(known, quick.precision, tried):
                first = np.concatenate([tried, self._run(quick, photos, every[size:])])
                return self.recheck(Answered(first, Method.of(quick)), known)
        return Answered(np.concatenate([known, self._run(self.exact, photos, every[size:])]), Method.of(self.exact))

    def recheck(self, first: Answered, known: Answers | None = None) -> Answered:
        """Return a first pass's answers with its close calls rerun. `known` has the first few photos' in fp32."""

        def rerun(which: np.ndarray) -> Answers:
            return self._run(self.exact, self.feed.again(which.tolist()), which)

        order = np.array(sorted(range(len(first.answers)), key=lambda n: subset.rank(self.seed, self.feed.hashes[n])))
        answers, rechecked = rechecks.recheck_in_fp32(first.answers, order, first.method.precision, rerun, known)
        log.info("  fp32 reran %d close calls and spot-checked %d more", rechecked.rerun, rechecked.audited)
        return Answered(answers, Method.of(self.exact) if rechecked.fell_back else first.method, rechecked)

    def _run(self, engine: Engine, photos: Iterable[Loaded], which: np.ndarray) -> Answers:
        """Return the engine's answers for the photos, whose indices are `which`."""
        references = None if self.references is None else self.references[which]
        with counting(f"photos in {engine.precision}", len(which)) as advance:
            return self.runner.answers(engine, self.collate, photos, references, advance)
