"""Answer a sample's photos in fp32, or in a cheaper first pass whose close calls are then rerun in fp32."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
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

_PHOTOS_IN_BOTH = 16  # The first photos run in fp32 too, which shows how large a first pass's errors are.
_PHOTOS_IN_THE_TRIAL = 64
_HOPELESS = 0.6  # With this share of close calls among the very first photos, the cheaper engine is not even built.
_BREAK_EVEN = {"int8": 0.3, "bf16": 0.4, "fp16": 0.4}  # the share of close calls at which a first pass saves nothing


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
        """Answer all `photos`, with a first pass by `cheaper` unless the first ones are mostly close calls."""
        every = np.arange(len(self.feed.photos))
        if not cheaper:
            return Answered(self._run(self.exact, photos, every), Method.of(self.exact))
        in_both, in_trial = (self._whole_batches(count) for count in (_PHOTOS_IN_BOTH, _PHOTOS_IN_THE_TRIAL))
        trial = list(islice(photos, in_trial))
        known = self._run(self.exact, trial[:in_both], every[:in_both])
        if rechecks.close_calls(known, cheaper.precision) < _HOPELESS and (quick := cheaper.build()):
            tried = self._run(quick, trial, every[:in_trial])
            if rechecks.close_calls(tried, quick.precision, known) <= _BREAK_EVEN[quick.precision]:
                first = np.concatenate([tried, self._run(quick, photos, every[in_trial:])])
                return self.recheck(Answered(first, Method.of(quick)), known)
        rest = self._run(self.exact, chain(trial[in_both:], photos), every[in_both:])
        return Answered(np.concatenate([known, rest]), Method.of(self.exact))

    def recheck(self, first: Answered, known: Answers | None = None) -> Answered:
        """Return a first pass's answers with its close calls rerun. `known` has the first few photos' in fp32."""

        def rerun(which: np.ndarray) -> Answers:
            return self._run(self.exact, self.feed.again(which.tolist()), which)

        order = np.array(sorted(range(len(first.answers)), key=lambda n: subset.rank(self.seed, self.feed.hashes[n])))
        answers, rechecked = rechecks.recheck_in_fp32(first.answers, order, first.method.precision, rerun, known)
        log.info("  fp32 reran %d close calls and spot-checked %d more", rechecked.rerun, rechecked.audited)
        return Answered(answers, Method.of(self.exact) if rechecked.fell_back else first.method, rechecked)

    def _whole_batches(self, photos: int) -> int:
        """Return at least this many photos, such that no batch is padded."""
        return math.ceil(photos / self.runner.batch) * self.runner.batch

    def _run(self, engine: Engine, photos: Iterable[Loaded], which: np.ndarray) -> Answers:
        """Return the engine's answers for the photos, whose indices are `which`."""
        references = None if self.references is None else self.references[which]
        with counting(f"photos in {engine.precision}", len(which)) as advance:
            return self.runner.answers(engine, self.collate, photos, references, advance)
