"""Turn each photo's answers into `predictions.csv` and the score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline import tasks
from pipeline.core.errors import InputError
from pipeline.core.filenames import PREDICTIONS
from pipeline.evaluation import outcome_file, prediction_file, truths
from pipeline.evaluation.classes import Match
from pipeline.evaluation.photos import subset
from pipeline.evaluation.photos.records import Photo
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.records import Evaluated, Sample, Score
from pipeline.evaluation.scoring import Scored
from pipeline.models import labels
from pipeline.tasks.records import Outcomes


def write(work: Path, sample: Sample, feed: Feed, scored: Scored) -> Evaluated:
    """Compute the metrics of the model's task, and write the predictions into `work`. A copy's answer is dropped."""
    dataset, head, places, task = sample.dataset, scored.labels, feed.distinct(), tasks.of(scored.labels)
    photos, hashes = [feed.photos[n] for n in places], [feed.hashes[n] for n in places]
    match = scored.match or truths.numbered(photos, hashes)
    outcomes = _outcomes(sample, photos, match, scored, places)
    estimates, details = task.measure(outcomes, labels.class_names(head))
    if not estimates:
        raise InputError(
            f"On {len(photos):,} photos of {dataset.name}, no {task.name} metric tells a good model from a bad one.",
            "Give a larger --limit, or photos of several classes with several different photos each.",
        )
    keys = ["|".join(sorted(match.keys[label] for label in photo.labels)) for photo in photos]
    present = {match.keys[label] for photo in photos for label in photo.labels}
    weighted = bool(np.ptp(outcomes.weights)) and head.are_known
    columns: dict[str, Sequence[Any]] = {
        **task.columns(outcomes, hashes),
        "precision": [
            "fp32" if exact and scored.rechecks else scored.method.precision for exact in outcomes.answers["exact"]
        ],
        **({"weight": [f"{weight:.6g}" for weight in outcomes.weights]} if weighted else {}),
    }
    score = Score(
        task=task.name,
        dataset=dataset.name,
        dataset_repo=dataset.repo,
        dataset_revision=dataset.revision,
        split=dataset.split,
        imagenet_val=sample.imagenet_val,
        training_photos=dataset.training,
        available=sample.available and sample.available - (sample.size - len(photos)),
        images=len(photos),
        copies=sample.copies + sample.size - len(photos),
        classes=len(present),
        seed=sample.seed,
        fingerprint=subset.fingerprint(zip(keys, hashes, strict=True)),
        metrics={name: estimate.value for name, estimate in estimates.items()},
        intervals={name: (estimate.low, estimate.high) for name, estimate in estimates.items()},
        weighted=weighted,
        **details,
        model_classes=head.outputs,
        matched_by=scored.match.by if scored.match else None,
        missing_classes={synset: name for synset, name in match.missing.items() if synset in present},
        device=scored.method.device,
        precision=scored.method.precision,
        forward=scored.method.forward,
        pixels="direct" if feed.steps else "processor",
        rechecks=scored.rechecks,
    )
    return Evaluated(
        score=score,
        predictions=prediction_file.create(work / PREDICTIONS, [photo.id for photo in photos], hashes, keys, columns),
        outcomes=outcome_file.write(work / "outcomes.npy", outcomes),
        class_names=tuple(labels.class_names(head)),
    )


def _outcomes(sample: Sample, photos: Sequence[Photo], match: Match, scored: Scored, places: list[int]) -> Outcomes:
    right, answers = truths.of(photos, match, scored.labels.outputs), scored.answers[places]
    if sample.dataset.multi_label:  # These photos were all drawn with the same chance.
        same = np.ones(len(photos), int)
        return Outcomes(answers, right, same, same, same, np.array(places), all_classes=True)
    numbers = {label: number for number, label in enumerate(sample.labels)}
    classes = np.array([numbers[photo.labels[0]] for photo in photos])
    return Outcomes(
        answers=answers,
        truths=right,
        classes=classes if scored.match else right,
        class_sizes=np.array(sample.class_sizes)[classes],
        weights=np.array(sample.weights)[classes],
        places=np.array(places),
        all_classes=len(np.unique(classes)) == len(sample.labels),
    )
