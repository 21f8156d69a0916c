"""Looks for the reason why a model scores too low: another order of its classes, or another preprocessing."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched

import torch
from PIL import Image
from timm import data
from torchvision.transforms import functional

from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.core.text import natural_key
from pipeline.evaluation import classifier, outcome_file, plausibility
from pipeline.evaluation.photos import readers, selection, subset
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.plausibility import Answer, Expectation
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models import devices, folders, labels, preprocessing
from pipeline.models.folders.base import output_of
from pipeline.models.preprocessing import Preprocessing
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Task

PHOTOS = 48  # that each other preprocessing is tried on

_NORMALISATIONS = (
    (data.IMAGENET_DEFAULT_MEAN, data.IMAGENET_DEFAULT_STD),
    (data.IMAGENET_INCEPTION_MEAN, data.IMAGENET_INCEPTION_STD),
    ((0.0,) * 3, (1.0,) * 3),
    (data.OPENAI_CLIP_MEAN, data.OPENAI_CLIP_STD),
    ((0.0,) * 3, (round(1 / 255, 9),) * 3),
)
_SIDES = (224, 256, 128, 96, 64, 32)


def likely_cause(
    model: ModelFiles, task: Task, sample: Sample, evaluated: Evaluated, logged: Mapping[str, float], device: str
) -> str:
    """Return a sentence that names the likely cause and its remedy, or an empty one if nothing tried explains it."""
    log.info("  looking for the cause of the low score")
    outcomes, names = outcome_file.read(evaluated), labels.class_names(task.labels)
    if task.needs_all_outputs:
        order = task.likeliest_order(outcomes)
        return f"The class names are most likely in the wrong order. {_remedy(names, order)}" if order else ""
    answers, expected = plausibility.answers_of(outcomes), plausibility.expectation(evaluated.score, logged)
    steps = preprocessing.read(folders.of(model).preprocessing_settings())
    rival_order = _other_order(names, answers, expected)
    # Under a wrong preprocessing the answers can look reordered by accident, but then not as well as they should.
    if rival_order and (rival_order[0] >= 95 or not steps):
        return rival_order[1]
    scored = dict(zip(outcomes.places.tolist(), answers, strict=True))
    found = [rival_order, _other_preprocessing(model, steps, sample, scored, expected, device) if steps else None]
    return max(filter(None, found), default=(0, ""))[1]


def _remedy(names: Sequence[str], order: Sequence[int]) -> str:
    first = ", ".join(repr(names[place]) for place in order[:8])
    return f"Give --labels in this order: {first}{', ...' if len(names) > 8 else ''}"


def _percent(answers: Sequence[Answer]) -> float:
    return 100 * sum(answer.given == answer.reference for answer in answers) / len(answers)


def _explains(tried: Sequence[Answer], measured: Sequence[Answer], expected: Expectation) -> bool:
    """Return whether the answers of a trial are as expected, and clearly better than those that were measured."""
    gain = _percent(tried) - _percent(measured)
    return gain >= 5 and expected.beats_chance(tried) and not expected.shortfall(tried)


def _other_order(names: Sequence[str], answers: Sequence[Answer], expected: Expectation) -> tuple[float, str] | None:
    """Return the top-1 under the best other meaning of the outputs, and a sentence on it. No model is run."""
    found = []
    for how, meaning in _orders(names, answers):
        tried = [answer._replace(given=meaning[answer.given]) for answer in answers]
        if _explains(tried, answers, expected):
            cause = f"The class names are most likely in the wrong order: {how}, top-1 would be {_percent(tried):.1f}%."
            found.append((_percent(tried), f"{cause} {_remedy(names, meaning)}"))
    return max(found, key=lambda one: one[0], default=None)


def _orders(names: Sequence[str], answers: Sequence[Answer]) -> Iterator[tuple[str, list[int]]]:
    """Yield other orders, each as words and as the class that each output would stand for."""
    places = list(range(len(names)))
    yield "sorted as torchvision sorts class folders", sorted(places, key=names.__getitem__)
    yield "sorted as timm sorts class folders", sorted(places, key=lambda place: natural_key(names[place]))
    yield "moved up by one", places[1:] + places[:1]
    yield "moved down by one", places[-1:] + places[:-1]
    # Any order can be read from the answers, but only an output that several photos agree on counts as evidence.
    meant: dict[int, Counter[int]] = defaultdict(Counter)
    for answer in (answer for answer in answers if answer.reference >= 0):
        meant[answer.given][answer.reference] += 1
    pairs = [(count, output, right) for output, counts in meant.items() for right, count in counts.items() if count > 2]
    matched: dict[int, int] = {}
    for _, output, right in sorted(pairs, reverse=True):
        if output not in matched and right not in matched.values():
            matched[output] = right
    rest = iter(sorted(set(places) - set(matched.values())))
    yield "in the order that the answers show", [matched[place] if place in matched else next(rest) for place in places]


def _other_preprocessing(
    model: ModelFiles,
    steps: Preprocessing,
    sample: Sample,
    answers: Mapping[int, Answer],  # by the photo's index in the sample
    expected: Expectation,
    device: str,
) -> tuple[float, str] | None:
    """Return the top-1 of some photos under the best of the usual other preprocessings, and a sentence on it."""
    if steps.channels != 3:
        return None
    every = selection.photos_of(sample)
    places = sorted(sorted(answers, key=lambda place: subset.rank(sample.seed, place))[:PHOTOS])
    photos, measured = [every[place] for place in places], [answers[place] for place in places]
    encoded = zip(photos, readers.read(sample.dataset, photos), strict=True)
    images = [decoding.decode(photo.id, decoding.content(photo.id, content)) for photo, content in encoded]
    try:
        chosen = devices.choose(device)
    except InputError:  # Ray's driver may lack the GPU that its worker scored on.
        chosen = torch.device("cpu")
    module, best = classifier.load(model).module.to(chosen), None
    for remedy, other, swapped in _rivals(steps):
        with devices.full_precision(), suppress(_DoesNotRunError):
            batches = (
                torch.stack([_pixels(image, other, swapped) for image in part])
                for part in batched(images, 8, strict=False)
            )
            given = [output for batch in batches for output in _best_outputs(module, batch.to(chosen))]
            tried = [answer._replace(given=output) for answer, output in zip(measured, given, strict=True)]
            if _explains(tried, measured, expected) and (not best or _percent(tried) > best[0]):
                scores = f"{_percent(tried):.1f}% of {len(tried)} photos are right instead of {_percent(measured):.1f}%"
                best = _percent(tried), f"The preprocessing is most likely wrong: with another, {scores}. {remedy}"
        if best and best[0] >= (expected.logged or 95):
            break
    return best


class _DoesNotRunError(Exception):
    """The model takes no input of this size."""


def _best_outputs(module: torch.nn.Module, pixels: torch.Tensor) -> list[int]:
    try:
        return output_of(module(pixels)).argmax(1).tolist()
    except (RuntimeError, ValueError, AssertionError) as error:
        machine_failures.raise_if_machine_failure(error)
        raise _DoesNotRunError from error


def _rivals(steps: Preprocessing) -> Iterator[tuple[str, Preprocessing, bool]]:
    """Yield the usual other preprocessings, each after its remedy and with whether it swaps red and blue."""

    def recipe(**settings: object) -> str:
        lines = "".join(f"\n  configure.{key}: {json.dumps(value)}" for key, value in settings.items())
        return f"If that is what it was trained with, give --config a recipe with:{lines}"

    for mean, std in _NORMALISATIONS:
        if (mean, std) != (steps.mean, steps.std):
            yield recipe(mean=mean, std=std), steps._replace(mean=mean, std=std), False
    yield "That one has blue first, as OpenCV reads photos. Swap the first convolution's channels.", steps, True
    for mode, share in (("squash", 1.0), ("center", 1.0), ("center", 0.875)):
        resize = (math.floor(steps.crop[0] / share), math.floor(steps.crop[1] / share))
        if (mode, resize) != (steps.mode, steps.resize):
            yield recipe(crop_mode=mode, crop_pct=share), steps._replace(mode=mode, resize=resize), False
    for side in (side for side in _SIDES if side != steps.crop[0]):
        edge = side * steps.resize[0] // steps.crop[0]
        yield recipe(input_size=side), steps._replace(resize=(edge, edge), crop=(side, side)), False


def _pixels(image: Image.Image, steps: Preprocessing, swapped: bool) -> torch.Tensor:
    cropped = functional.to_tensor(Image.frombytes("RGB", steps.crop[::-1], steps.geometry.apply(image)))
    pixels: torch.Tensor = functional.normalize(cropped.flip(0) if swapped else cropped, steps.mean, steps.std)
    return pixels
