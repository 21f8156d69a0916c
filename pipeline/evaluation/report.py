"""Turn each photo's answers into `predictions.csv` and the score."""

import csv
from pathlib import Path

from pipeline import tasks
from pipeline.core.text import escape_formula
from pipeline.evaluation import metric, prediction_file, statistics
from pipeline.evaluation.classes import NO_OUTPUT
from pipeline.evaluation.photos import subset
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.records import Sample, Score
from pipeline.evaluation.scoring import Scored
from pipeline.models import labels
from pipeline.tasks.base import Ranking


def write_predictions(path: Path, feed: Feed, scored: Scored) -> None:
    """Write a row for each photo, with its name, its class and its five best answers."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(prediction_file.COLUMNS)
        for photo, sha256, answer in zip(feed.photos, feed.hashes, scored.answers, strict=True):
            label, *best = (
                "" if output == NO_OUTPUT else output
                for output in (scored.match.outputs[photo.label], *answer["top"][:5])
            )
            precision = "fp32" if answer["exact"] else scored.engine.precision
            name, key = escape_formula(photo.id), escape_formula(scored.match.keys[photo.label])
            table.writerow([name, sha256, key, label, *best, f"{answer['probability']:.4f}", precision])


def score(work: Path, sample: Sample, feed: Feed, scored: Scored) -> Score:
    """Count the right answers, and compute the metrics of the model's task."""
    dataset, photos, match, names = sample.dataset, feed.photos, scored.match, scored.labels.names
    keys = [match.keys[photo.label] for photo in photos]
    references = [match.outputs[photo.label] for photo in photos]
    best = scored.answers["top"][:, : min(5, len(names))].tolist()
    correct = metric.TopK(keep_in_memory=True, cache_dir=str(work / "metric")).compute(
        predictions=best, references=references
    )
    top1, top5 = (round(100 * correct[k] / len(photos), 3) for k in ("top1", "top5"))
    ranking = Ranking(best, references, top1, top5)
    # Some models give two classes one name.
    distinct = labels.distinct(names, range(len(names)))
    pairs = (
        (distinct[true], distinct[top[0]]) for true, top in zip(references, best, strict=True) if true != NO_OUTPUT
    )
    return Score(
        dataset=dataset.name,
        dataset_repo=dataset.repo,
        dataset_revision=dataset.revision,
        split=dataset.split,
        imagenet_val=sample.imagenet_val,
        available=sample.available,
        images=len(photos),
        classes=len(set(keys)),
        seed=sample.seed,
        fingerprint=subset.fingerprint(zip(keys, feed.hashes, strict=True)),
        metrics={task_metric.name: task_metric.compute(ranking) for task_metric in tasks.of(scored.labels).metrics},
        top1_correct=correct["top1"],
        top5_correct=correct["top5"],
        top1=top1,
        top5=top5,
        top1_interval=statistics.interval(correct["top1"], len(photos)),
        top5_interval=statistics.interval(correct["top5"], len(photos)),
        worst_classes=statistics.worst_classes(pairs, top1),
        model_classes=len(names),
        matched_by=match.by,
        missing_classes={synset: name for synset, name in match.missing.items() if synset in keys},
        device=next(iter(scored.engine.forwards)).type,
        precision=scored.engine.precision,
        forward=scored.engine.name,
        pixels="direct" if feed.steps else "processor",
        rechecks=scored.rechecks,
    )
