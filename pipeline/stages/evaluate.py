"""Score a model's files on the chosen photos. The `evaluate` command is this stage alone."""

from pathlib import Path

from pipeline.evaluation import steps
from pipeline.evaluation.feed import Feed
from pipeline.photos import selection
from pipeline.records import PREDICTIONS, Evaluated, File, Model, Sample
from pipeline.workdir import Cache


def run(work: Path, cache: Cache, convert: Model, sample: Sample, device: str, precision: str) -> Evaluated:
    photos = selection.photos_of(sample)
    with Feed(sample.dataset, photos, steps.guess(convert), cache) as feed:
        # Imported only now, which takes seconds in which the feed is already decoding.
        from pipeline.evaluation import report, scoring

        scored = scoring.run(convert, sample, feed, device, precision)
    report.write_predictions(work / PREDICTIONS, photos, scored)
    return Evaluated(score=report.score(work, sample, photos, scored), predictions=File.at(work / PREDICTIONS))
