"""Scores a model's files on the chosen photos. It imports torch only once the photos are being decoded."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.evaluation.photos import contents, selection
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models import preprocessing
from pipeline.models.records import ModelFiles

if TYPE_CHECKING:
    from pipeline.evaluation.inference.engines import Engine
    from pipeline.evaluation.scoring import RunOnFiles
    from pipeline.models.folders.base import Transform


def score(
    work: Path,
    cache: Cache,
    model: ModelFiles,
    sample: Sample,
    device: str,
    precision: str,
    engine: Engine | None = None,
    transform: Transform | None = None,
) -> Evaluated:
    """Score the model, and write its predictions into `work`.

    An `engine`, such as that of an export, replaces the model's forward pass. A `transform` replaces its preprocessing.
    """
    guessed = None if transform else _guess_preprocessing(model)
    direct = guessed if guessed and len(guessed.mean) == 3 else None
    with Feed(sample.dataset, selection.photos_of(sample), direct, cache) as feed:
        from pipeline.evaluation import report, scoring

        scored = scoring.answer_photos(model, sample, feed, device, precision, engine, transform)
    contents.require_same(sample, feed.hashes)
    return report.write(work, sample, feed, scored)


def score_from_files(
    work: Path, cache: Cache, model: ModelFiles, sample: Sample, name: str, precision: str, run: RunOnFiles
) -> Evaluated:
    """Score a runtime that decodes and resizes the photos itself. `model` gives the labels."""
    from pipeline.evaluation import report, scoring

    with Feed(sample.dataset, selection.photos_of(sample), None, cache) as feed:
        scored = scoring.answer_files(model, sample, feed, name, precision, run)
    contents.require_same(sample, feed.hashes)
    return report.write(work, sample, feed, scored)


def _guess_preprocessing(model: ModelFiles) -> preprocessing.Preprocessing | None:
    """Read the preprocessing from the JSON files where that is enough, so that decoding need not wait for timm."""
    if model.timm_name or model.resolution == "test":
        from pipeline.models import folders

        return preprocessing.read(folders.of(model).preprocessing_settings())
    try:
        in_timm = json.loads((model.folder / CONFIG).read_bytes()).get("pretrained_cfg")
        return preprocessing.read(in_timm or json.loads((model.folder / PROCESSOR).read_bytes()))
    except OSError, ValueError, AttributeError:
        return None  # The library will say what is wrong.
