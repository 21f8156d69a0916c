"""`compare`: scores two models on the same photos, and tests whether the second is better."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline import tasks
from pipeline.commands import evaluate
from pipeline.commands.evaluate import Located
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, MachineError, reporting_file_errors
from pipeline.core.filenames import CONFIG
from pipeline.core.text import escape_formula
from pipeline.evaluation import sampling
from pipeline.evaluation.comparison import report, tables
from pipeline.evaluation.comparison.pairing import Pairing
from pipeline.evaluation.comparison.records import Comparison, ModelScore
from pipeline.evaluation.photos import selection
from pipeline.evaluation.photos.records import Dataset, Photo
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.hub import download
from pipeline.models import config_names
from pipeline.recipe import Recipe

type Named = tuple[str, str | None]  # what the user calls a model, and its revision


def run(
    given: tuple[Named, Named], recipe: Recipe, cache: Cache, *, label_set: str | None, report_path: Path | None
) -> Comparison:
    """Compare B with A, and write the report if one is asked for."""
    with reporting_file_errors(), housekeeping.in_use():
        if report_path:
            report.require_writable(report_path)
        label_set, dataset = evaluate.checked_label_set(label_set), sampling.locate_dataset(recipe, cache)
        models = []  # Both are found before either is scored, so that a typing error costs no time.
        for letter, (name, revision) in zip("AB", given, strict=True):
            with _blaming(letter, name):
                models.append(_locate(name, revision, label_set, recipe, cache))
        sample, scored = _common_sample(models, dataset, recipe, cache), []
        for letter, model in zip("AB", models, strict=True):
            with _blaming(letter, model.shown):
                scored.append(evaluate.score(model, sample, recipe, cache))
        _require_one_task(*(one.score.task for one in scored))

        photos = {photo.id: photo for photo in selection.photos_of(sample)}
        pairing = _pair(scored, sample, photos)
        if not (paired := pairing.summary()):
            raise InputError(
                f"Too few photos of {dataset.name} can be compared.", "Give a larger --dataset or --limit."
            )
        a, b = (
            ModelScore(model=model.shown, revision=model.origin.revision, **dict(evaluated.score))
            for model, evaluated in zip(models, scored, strict=True)
        )
        found = {"photos": pairing.photos(), "confusions": pairing.confusions()}
        result = Comparison.model_validate(dict(paired, a=a, b=b, report=report_path, **found))
        if report_path:
            report.write(report_path, result, sample.dataset, photos)
    return result


@contextmanager
def _blaming(letter: str, name: str) -> Iterator[None]:
    """Say in an error which of the two models it is about."""
    try:
        yield
    except MachineError:
        raise
    except InputError as error:
        remedy = error.remedy.replace("--revision ", f"--revision-{letter.lower()} ")
        raise InputError(f"With {letter}, {download.redact_url(name)}: {error.cause}", remedy) from error


def _locate(name: str, revision: str | None, label_set: str | None, recipe: Recipe, cache: Cache) -> Located:
    """Find one model. `label_set` applies only if it names no classes itself, since the other may be the one meant."""
    located = evaluate.locate(name, revision, recipe, cache, label_set=None)
    if not label_set or located.model.timm_name:
        return located
    with suppress(OSError, ValueError, AttributeError):  # The library will say what is wrong.
        names = config_names.in_config(json.loads((located.model.folder / CONFIG).read_bytes()))
        if not config_names.are_placeholders(names):
            return located
    return evaluate.locate(name, located.origin.revision, recipe, cache, label_set=label_set)


def _common_sample(models: Sequence[Located], dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    """Return the photos that `evaluate` would choose for either model, and refuse models for which they differ."""
    heads = [one.model.head for one in models]
    if len({head is None or head.are_known for head in heads}) > 1:  # The head of a plain classifier is not read yet.
        _require_one_task(*(tasks.of(head).name if head else "a classifier" for head in heads))
    first, second = (evaluate.choose_photos(one.model, dataset, recipe, cache) for one in models)
    if first.photos.sha256 != second.photos.sha256:
        raise InputError(
            f"The classes of A and those of B fit different labels of {dataset.name}.",
            "Give two models with the same classes, or a --dataset that has one kind of label.",
        )
    return first


def _require_one_task(a: str, b: str) -> None:
    if a != b:
        raise InputError(
            f"The two models have different tasks: A is {a}, and B is {b}.",
            "Give two models of one task. `evaluate` scores each of these alone.",
        )


def _pair(scored: Sequence[Evaluated], sample: Sample, photos: Mapping[str, Photo]) -> Pairing:
    """Return both models' answers, with each photo under its name in the dataset."""
    task = tasks.known()[scored[0].score.task]
    unescaped = {escape_formula(name): name for name in photos}
    a, b = (
        [row._replace(photo=unescaped[row.photo]) for row in tables.read(one.predictions.path.read_bytes(), task)]
        for one in scored
    )
    names = (
        dict(enumerate(one.class_names)) or _dataset_names(rows, sample, photos)
        for one, rows in zip(scored, (a, b), strict=True)
    )
    return Pairing(task, tables.shared(a, b), (next(names), next(names)))


def _dataset_names(rows: Sequence[tables.Row], sample: Sample, photos: Mapping[str, Photo]) -> dict[int, str]:
    """Return the dataset's name for each class that the table of a model without classes only numbers."""
    labels = {number: photos[row.photo].labels[0] for row in rows for number in row.answer.truth}
    listed = dict[int | str, str](enumerate(sample.class_names))
    return {number: listed.get(label, str(label)) for number, label in labels.items()}
