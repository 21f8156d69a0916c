"""Score the converted files on a seeded, class-balanced subset."""

import csv
from pathlib import Path

from pipeline.evaluation import inference, metric, readers, screening, subset
from pipeline.models import devices, labels
from pipeline.progress import counting
from pipeline.records import PREDICTIONS, Converted, Evaluated, File, Sample, Score, Source

_NO_CLASS = -1  # equals no prediction, so the photo counts as wrong


def run(work: Path, source: Source, convert: Converted, sample: Sample, device: str) -> Evaluated:
    dataset = sample.dataset
    reader = readers.open_dataset(dataset)
    photos = subset.balanced(reader.photos, sample.size, sample.seed)
    synsets = [photo.synset for photo in photos]
    index_of = {synset: index for index, synset in enumerate(labels.classes(source.label_set))}
    missing = screening.missing_classes(dataset, photos, source.label_set)

    where = devices.choose(device)
    encoded = zip((photo.id for photo in photos), reader.read(photos), strict=True)
    answers = []
    with devices.full_precision(), counting("photos", len(photos)) as advance:
        for answer in inference.answers(convert.folder, encoded, where):
            answers.append(answer)
            advance(1)

    references = [index_of.get(synset, _NO_CLASS) for synset in synsets]
    correct = metric.TopK(keep_in_memory=True, cache_dir=str(work / "metric")).compute(
        predictions=[answer.top5 for answer in answers], references=references
    )
    # No cell can start a spreadsheet formula: a photo's id starts with a synset or with a name that we chose.
    with (work / PREDICTIONS).open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(["photo", "sha256", "synset", "label", "top1", "top2", "top3", "top4", "top5", "probability"])
        for (name, synset), answer in zip(photos, answers, strict=True):
            table.writerow(
                [name, answer.sha256, synset, index_of.get(synset), *answer.top5, f"{answer.probability:.4f}"]
            )

    score = Score(
        dataset=dataset.name,
        dataset_repo=dataset.repo,
        dataset_revision=dataset.revision,
        split=dataset.split,
        available=len(reader.photos),
        images=len(photos),
        classes=len(set(synsets)),
        seed=sample.seed,
        fingerprint=subset.fingerprint(zip(synsets, (answer.sha256 for answer in answers), strict=True)),
        top1_correct=correct["top1"],
        top5_correct=correct["top5"],
        top1=round(100 * correct["top1"] / len(photos), 3),
        top5=round(100 * correct["top5"] / len(photos), 3),
        top1_interval=metric.interval(correct["top1"], len(photos)),
        top5_interval=metric.interval(correct["top5"], len(photos)),
        missing_classes=missing,
        device=where.type,
        precision="fp32",
    )
    return Evaluated(score=score, predictions=File.at(work / PREDICTIONS))
