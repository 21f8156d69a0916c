"""Computes a model's answers for a feed of photos, in the quickest way that is shown to give the same answers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline import tasks
from pipeline.core.errors import CheckError
from pipeline.core.progress import counting, log
from pipeline.evaluation import classifier, truths
from pipeline.evaluation.classes import Match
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
    labels: Labels
    match: Match | None  # None for a model without classes
    engine: Engine  # the one that gave the answers which were not rechecked
    rechecks: Rechecks | None


def answer_photos(
    model: ModelFiles, sample: Sample, feed: Feed, device: str, precision: str, engine: Engine | None
) -> Scored:
    """Answer every photo of the feed, with `engine` if one is given and otherwise with the quickest one of PyTorch."""
    places = list(engine.forwards) if engine else devices.choose_all(device)
    with devices.full_precision(), streams.one_thread() as cores:
        published = classifier.load(model)
        head = tasks.with_dataset(published.labels, sample.dataset.name, multi_label=sample.dataset.multi_label)
        match = truths.match(sample, head) if head.are_known else None
        # A metric that ranks the photos against each other has close calls everywhere, so it gets all outputs in fp32.
        references = (
            truths.of(feed.photos, match, head.outputs) if match and not tasks.of(head).needs_all_outputs else None
        )
        if feed.steps and not batches.agree(
            feed.steps, published.transform, feed.first_decoded(PHOTOS_COMPARED_WITH_THE_PROCESSOR)
        ):
            feed.drop_steps()
        collate = batches.collator(feed.steps, published.transform)
        may_round = precision == "auto" and references is not None and sample.size >= rechecks.MIN_PHOTOS
        half = devices.half_precision(places) if may_round else None
        exact, quick = (engine, None) if engine else engines.build(published, places, half)
        runner = streams.Streams(places, cores, published.probe.shape, sample.size)

        def answer(engine: Engine, photos: Iterable[Loaded], which: np.ndarray) -> Answers:
            with counting(f"photos in {engine.precision}", len(which)) as advance:
                return runner.answers(
                    engine, collate, photos, None if references is None else references[which], advance
                )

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
    return Scored(answers, head, match, used, rechecked)
