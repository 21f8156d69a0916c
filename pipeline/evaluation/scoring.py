"""Computes a model's answers for a feed of photos, in the quickest way that is shown to give the same answers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pipeline import tasks
from pipeline.core.errors import CheckError
from pipeline.core.progress import counting, log
from pipeline.evaluation import classifier, truths
from pipeline.evaluation.classes import Match
from pipeline.evaluation.inference import engines, rechecks, streams
from pipeline.evaluation.inference.answers import Answers, in_full, summarise
from pipeline.evaluation.inference.engines import Engine
from pipeline.evaluation.photos import subset
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.evaluation.records import Rechecks, Sample
from pipeline.models import devices, folders
from pipeline.models.folders.base import Transform
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels, Task

PHOTOS_COMPARED_WITH_THE_PROCESSOR = 8

type RunOnFiles = Callable[[Task, Iterator[tuple[str, bytes]]], np.ndarray]  # from names and bytes to outputs


@dataclass(frozen=True)
class Scored:
    """Each photo's answers, and how they were computed."""

    answers: Answers
    labels: Labels
    match: Match | None  # None for a model without classes
    engine: Engine  # the one that gave the answers which were not rechecked
    rechecks: Rechecks | None


def answer_photos(
    model: ModelFiles,
    sample: Sample,
    feed: Feed,
    device: str,
    precision: str,
    engine: Engine | None,
    transform: Transform | None,
) -> Scored:
    """Answer every photo of the feed, with `engine` if one is given and otherwise with the quickest one of PyTorch.

    A `transform` replaces the model's own, for a feed without `steps`.
    """
    places = list(engine.forwards) if engine else devices.choose_all(device)
    with devices.full_precision(), streams.one_thread() as cores:
        published = classifier.load(model, engine.forwards[places[0]] if engine else None)
        head, match, references = _questions(published.labels, sample, feed)
        if feed.steps and not batches.agree(
            feed.steps, published.transform, feed.first_decoded(PHOTOS_COMPARED_WITH_THE_PROCESSOR)
        ):
            feed.drop_steps()
        collate = batches.collator(feed.steps, transform or published.transform)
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


def answer_files(model: ModelFiles, sample: Sample, feed: Feed, name: str, precision: str, run: RunOnFiles) -> Scored:
    """Answer every photo of a feed without `steps` by a runtime that has its own preprocessing."""
    head, match, references = _questions(model.head or classifier.head_of(folders.of(model), None), sample, feed)
    outputs = torch.from_numpy(run(tasks.of(head), ((photo.name, photo.data) for photo in feed.all())))
    answers = in_full(outputs) if references is None else summarise(outputs, references, exact=False)
    return Scored(answers, head, match, Engine(name, precision, {torch.device("cpu"): torch.nn.Identity()}), None)


def _questions(labels: Labels, sample: Sample, feed: Feed) -> tuple[Labels, Match | None, np.ndarray | None]:
    """Return the head as the photos settle it, their classes' match, and the right outputs if few need be kept."""
    head = tasks.with_dataset(labels, sample.dataset.name, multi_label=sample.dataset.multi_label)
    match = truths.match(sample, head) if head.are_known else None
    # A metric that ranks the photos against each other has close calls everywhere, so it gets all outputs in fp32.
    keeps_few = match and not tasks.of(head).needs_all_outputs
    return head, match, truths.of(feed.photos, match, head.outputs) if match and keeps_few else None
