"""A model's answers for a feed of photos, by the quickest way that is shown to give the published model's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.core.errors import CheckError
from pipeline.core.progress import counting, log
from pipeline.evaluation import classes, classifier
from pipeline.evaluation.inference import engines, streams
from pipeline.evaluation.inference.answers import Answers
from pipeline.evaluation.inference.rechecks import MIN_PHOTOS, settle
from pipeline.evaluation.photos import subset
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.evaluation.records import Rechecks, Sample
from pipeline.models import devices
from pipeline.models.records import ModelFiles

PHOTOS_HELD_AGAINST_THE_PROCESSOR = 8


@dataclass(frozen=True)
class Scored:
    answers: Answers
    hashes: list[str]
    match: classes.Match
    names: list[str]  # of the model's outputs
    device: str
    precision: str
    forward: str
    direct_pixels: bool
    rechecks: Rechecks | None


def run(model: ModelFiles, sample: Sample, feed: Feed, device: str, precision: str) -> Scored:
    places = devices.choose_all(device)
    with devices.full_precision(), streams.one_thread() as cores:
        published = classifier.load(model)
        match = classes.match(sample, published.names, published.label_set)
        truths = np.array([match.outputs[photo.label] for photo in feed.photos])

        if feed.steps and not batches.agree(
            feed.steps, published.transform, feed.first_decoded(PHOTOS_HELD_AGAINST_THE_PROCESSOR)
        ):
            feed.drop_steps()
        collate = batches.collator(feed.steps, published.transform)

        half = devices.half_precision(places) if precision == "auto" and sample.size >= MIN_PHOTOS else None
        exact, quick = engines.build(published, places, half)
        runner = streams.Streams(places, cores, published.probe.shape, sample.size)

        def answer(engine: engines.Engine, photos: Iterable[Loaded], which: np.ndarray) -> Answers:
            with counting(f"photos in {engine.precision}", len(which)) as advance:
                return runner.answers(engine, collate, photos, truths[which], advance)

        answers = answer(quick or exact, feed.all(), np.arange(sample.size))
        rechecks = None
        if quick:
            order = np.array(sorted(range(sample.size), key=lambda n: subset.rank(sample.seed, feed.hashes[n])))
            answers, rechecks = settle(
                answers, order, quick.precision, lambda which: answer(exact, feed.again(which.tolist()), which)
            )
            log.info("  fp32 reran %d close calls and audited %d more", rechecks.rerun, rechecks.audited)

    for place in np.flatnonzero(~answers["finite"])[:1].tolist():
        raise CheckError(f"The model's logits for {feed.photos[place].id} are not finite.", "Check its weights.")
    used = quick if quick and rechecks and not rechecks.fell_back else exact
    return Scored(
        answers,
        feed.hashes,
        match,
        published.names,
        places[0].type,
        used.precision,
        used.name,
        bool(feed.steps),
        rechecks,
    )
