"""Computes a model's answers for a feed of photos, in the quickest way that is shown to give the same answers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.core.errors import CheckError
from pipeline.core.progress import counting, log
from pipeline.evaluation import classes, classifier
from pipeline.evaluation.inference import engines, rechecks, streams
from pipeline.evaluation.inference.answers import Answers
from pipeline.evaluation.inference.engines import Engine
from pipeline.evaluation.photos import subset
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.evaluation.records import Rechecks, Sample
from pipeline.models import devices
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels

PHOTOS_COMPARED_WITH_THE_PROCESSOR = 8


@dataclass(frozen=True)
class Scored:
    """Each photo's answers, and how they were computed."""

    answers: Answers
    match: classes.Match
    labels: Labels  # with a name for every output
    engine: Engine  # the one that gave the answers which were not rechecked
    rechecks: Rechecks | None


def answer_photos(
    model: ModelFiles, sample: Sample, feed: Feed, device: str, precision: str, engine: Engine | None
) -> Scored:
    """Answer every photo of the feed, with `engine` if one is given and otherwise with the quickest one of PyTorch."""
    places = list(engine.forwards) if engine else devices.choose_all(device)
    with devices.full_precision(), streams.one_thread() as cores:
        published = classifier.load(model)
        match = classes.match(sample, published.labels.names, published.labels.label_set)
        references = np.array([match.outputs[photo.label] for photo in feed.photos])
        if feed.steps and not batches.agree(
            feed.steps, published.transform, feed.first_decoded(PHOTOS_COMPARED_WITH_THE_PROCESSOR)
        ):
            feed.drop_steps()
        collate = batches.collator(feed.steps, published.transform)
        half = devices.half_precision(places) if precision == "auto" and sample.size >= rechecks.MIN_PHOTOS else None
        exact, quick = (engine, None) if engine else engines.build(published, places, half)
        runner = streams.Streams(places, cores, published.probe.shape, sample.size)

        def answer(engine: Engine, photos: Iterable[Loaded], which: np.ndarray) -> Answers:
            with counting(f"photos in {engine.precision}", len(which)) as advance:
                return runner.answers(engine, collate, photos, references[which], advance)

        answers, rechecked = answer(quick or exact, feed.all(), np.arange(sample.size)), None
        if quick:
            order = np.array(sorted(range(sample.size), key=lambda n: subset.rank(sample.seed, feed.hashes[n])))
            answers, rechecked = rechecks.recheck_in_fp32(
                answers, order, quick.precision, lambda which: answer(exact, feed.again(which.tolist()), which)
            )
            log.info("  fp32 reran %d close calls and spot-checked %d more", rechecked.rerun, rechecked.audited)
    if not answers["finite"].all():
        photo = feed.photos[int(answers["finite"].argmin())]
        raise CheckError(f"The model's logits for {photo.id} are not finite.", "Check its weights.")
    used = quick if quick and rechecked and not rechecked.fell_back else exact
    return Scored(answers, match, published.labels, used, rechecked)
