"""Scores a model's files on the chosen photos. It imports torch only once the photos are being decoded."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.cache import Cache
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.evaluation.photos import contents, selection
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.records import Evaluated, Precedent, Sample
from pipeline.models import preprocessing
from pipeline.models.preprocessing import Preprocessing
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
    engine: AbstractContextManager[Engine] | None = None,
    transform: Transform | None = None,
    precedent: Precedent | None = None,
) -> Evaluated:
    """Score the model, and write its predictions into `work`.

    An `engine`, such as that of an export, replaces the model's forward pass. A `transform` replaces its preprocessing.
    With a `precedent`, only the photos whose answers could differ from it are run, and a spot check.
    """
    photos = selection.photos_of(sample)
    with ExitStack() as running:
        feed = running.enter_context(Feed(sample.dataset, photos, None if transform else _direct_steps(model), cache))
        from pipeline.evaluation import precedents, report, scoring

        earlier = None
        if precedent and (precedent.model, transform) == (model, None):
            earlier = precedents.Earlier(precedent.evaluated, None)
        elif precedent and precedent.evaluated.score.pixels == "direct":
            its_feed = running.enter_context(Feed(sample.dataset, photos, _direct_steps(precedent.model), cache))
            earlier = precedents.Earlier(precedent.evaluated, its_feed)
        opened = running.enter_context(engine) if engine else None  # only now, while the photos are being decoded
        scored = scoring.answer_photos(model, sample, feed, device, precision, opened, transform, earlier)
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


def _direct_steps(model: ModelFiles) -> Preprocessing | None:
    """Return the steps by which worker processes can make the model's pixels, if there seem to be any.

    They are read from the JSON files where that is enough, so that decoding need not wait for timm.
    """
    if model.timm_name or model.resolution == "test":
        from pipeline.models import folders

        steps = preprocessing.read(folders.of(model).preprocessing_settings())
    else:
        steps = preprocessing.read(model.peek(CONFIG).get("pretrained_cfg") or model.peek(PROCESSOR))
    return steps if steps and len(steps.mean) == 3 else None
