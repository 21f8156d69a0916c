"""From each photo's answers to `predictions.csv` and the score."""

import csv
from collections.abc import Sequence
from pathlib import Path

from pipeline.core.text import as_text
from pipeline.evaluation import metric, prediction_file, statistics
from pipeline.evaluation.classes import NO_OUTPUT
from pipeline.evaluation.photos import subset
from pipeline.evaluation.photos.subset import Photo
from pipeline.evaluation.records import Sample, Score
from pipeline.evaluation.scoring import Scored
from pipeline.models import labels


def write_predictions(path: Path, photos: Sequence[Photo], scored: Scored) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(prediction_file.COLUMNS)
        for photo, sha256, answer in zip(photos, scored.hashes, scored.answers, strict=True):
            label, *best = (
                "" if output == NO_OUTPUT else output
                for output in (scored.match.outputs[photo.label], *answer["top"][:5])
            )
            precision = "fp32" if answer["exact"] else scored.precision
            name, key = as_text(photo.id), as_text(scored.match.keys[photo.label])
            table.writerow([name, sha256, key, label, *best, f"{answer['probability']:.4f}", precision])


def score(work: Path, sample: Sample, photos: Sequence[Photo], scored: Scored) -> Score:
    dataset, match, names = sample.dataset, scored.match, scored.names
    keys = [match.keys[photo.label] for photo in photos]
    references = [match.outputs[photo.label] for photo in photos]
    best = scored.answers["top"][:, : min(5, len(names))].tolist()
    correct = metric.TopK(keep_in_memory=True, cache_dir=str(work / "metric")).compute(
        predictions=best, references=references
    )
    top1, top5 = (round(100 * correct[k] / len(photos), 3) for k in ("top1", "top5"))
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
        fingerprint=subset.fingerprint(zip(keys, scored.hashes, strict=True)),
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
        device=scored.device,
        precision=scored.precision,
        forward=scored.forward,
        pixels="direct" if scored.direct_pixels else "processor",
        rechecks=scored.rechecks,
    )
