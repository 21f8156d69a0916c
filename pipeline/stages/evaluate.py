"""Score a model's files on the chosen photos. The `evaluate` command is this stage alone."""

import json
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFIG, PREDICTIONS, PROCESSOR
from pipeline.core.files import File
from pipeline.evaluation import contents
from pipeline.evaluation.photos import selection
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models import steps
from pipeline.models.records import ModelFiles


def run(work: Path, cache: Cache, convert: ModelFiles, sample: Sample, device: str, precision: str) -> Evaluated:
    photos = selection.photos_of(sample)
    guessed = _guess(convert)
    with Feed(sample.dataset, photos, guessed if guessed and len(guessed.mean) == 3 else None, cache) as feed:
        # Imported only now, which takes seconds in which the feed is already decoding.
        from pipeline.evaluation import report, scoring

        scored = scoring.run(convert, sample, feed, device, precision)
    contents.require_same(sample, scored.hashes)
    report.write_predictions(work / PREDICTIONS, photos, scored)
    return Evaluated(score=report.score(work, sample, photos, scored), predictions=File.at(work / PREDICTIONS))


def _guess(model: ModelFiles) -> steps.Steps | None:
    if model.timm_name or model.resolution == "test":
        from pipeline.models import loading

        return steps.read(loading.preprocessing_settings(model))
    try:
        in_timm = json.loads((model.folder / CONFIG).read_bytes()).get("pretrained_cfg")
        return steps.read(in_timm or json.loads((model.folder / PROCESSOR).read_bytes()))
    except OSError, ValueError, AttributeError:
        return None  # the library says what is wrong
