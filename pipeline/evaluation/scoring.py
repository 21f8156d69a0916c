"""Computes a model's answers for a feed of photos, in the quickest way that is shown to give the same answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pipeline import tasks
from pipeline.core.errors import CheckError
from pipeline.evaluation import classifier, precedents, truths
from pipeline.evaluation.classes import Match
from pipeline.evaluation.inference import engines, streams
from pipeline.evaluation.inference.answers import Answers, in_full, summarise
from pipeline.evaluation.inference.engines import Engine
from pipeline.evaluation.passes import Method, Passes
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.precedents import Earlier
from pipeline.evaluation.records import FEWEST_FOR_A_FIRST_PASS, Rechecks, Sample
from pipeline.models import devices, folders
from pipeline.models.folders.base import Transform
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels, Task

type RunOnFiles = Callable[[Task, Iterator[tuple[str, bytes]]], np.ndarray]  # from names and bytes to outputs


@dataclass(frozen=True)
class Scored:
    """Each photo's answers, and how they were computed."""

    answers: Answers
    labels: Labels
    match: Match | None  # None for a model without classes
    method: Method
    rechecks: Rechecks | None


def answer_photos(
    model: ModelFiles,
    sample: Sample,
    feed: Feed,
    device: str,
    precision: str,
    engine: Engine | None,
    transform: Transform | None,
    earlier: Earlier | None,
) -> Scored:
    """Answer every photo of the feed, with `engine` if one is given and otherwise with the quickest one.

    A `transform` replaces the model's own, for a feed without `steps`. An `earlier` score may serve as the first pass.
    """
    places = list(engine.forwards) if engine else devices.choose_all(device)
    with devices.full_precision():
        with streams.one_thread():
            published = classifier.load(model, engine.forwards[places[0]] if engine else None)
            head, match, references = _questions(published.labels, sample, feed)
            if feed.steps and not batches.agree(feed.steps, published.transform, feed.first_decoded()):
                feed.drop_steps()
        collate = batches.collator(feed.steps, transform or published.transform)
        may_recheck = precision == "auto" and references is not None and sample.size >= FEWEST_FOR_A_FIRST_PASS
        photos, first = feed.all(), None
        if earlier and may_recheck and not (first := precedents.first_pass(earlier, photos, collate)):
            photos = feed.again(range(sample.size))
        with streams.one_thread() as cores:
            if engine:
                exact, cheaper = engine, None
            else:
                half, count = devices.half_precision(places), 0 if first else sample.size
                exact, cheaper = engines.build(
                    published, places, half, may_round=may_recheck, photos=count, cores=cores
                )
            runner = streams.Streams(places, cores, published.probe.shape, sample.size)
            passes = Passes(runner, collate, feed, references, sample.seed, exact)
            answers, method, rechecked = passes.recheck(first) if first else passes.answer(photos, cheaper)
    if not answers["finite"].all():
        photo = feed.photos[int(answers["finite"].argmin())]
        raise CheckError(f"The model's logits for {photo.id} are not finite.", "Check its weights.")
    return Scored(answers, head, match, method, rechecked)


def answer_files(model: ModelFiles, sample: Sample, feed: Feed, name: str, precision: str, run: RunOnFiles) -> Scored:
    """Answer every photo of a feed without `steps` by a runtime that has its own preprocessing."""
    head, match, references = _questions(model.head or classifier.head_of(folders.of(model), None), sample, feed)
    outputs = torch.from_numpy(run(tasks.of(head), ((photo.name, photo.data) for photo in feed.all())))
    answers = in_full(outputs) if references is None else summarise(outputs, references, exact=False)
    return Scored(answers, head, match, Method(name, precision, "cpu"), None)


def _questions(labels: Labels, sample: Sample, feed: Feed) -> tuple[Labels, Match | None, np.ndarray | None]:
    """Return the head as the photos settle it, their classes' match, and the right outputs if few need be kept."""
    head = tasks.with_dataset(labels, sample.dataset.name, multi_label=sample.dataset.multi_label)
    match = truths.match(sample, head) if head.are_known else None
    # A metric that ranks the photos against each other has close calls everywhere, so it gets all outputs in fp32.
    keeps_few = match and not tasks.of(head).needs_all_outputs
    return head, match, truths.of(feed.photos, match, head.outputs) if match and keeps_few else None
