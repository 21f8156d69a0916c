"""Judges a score by what is known from outside the model's files: chance, and the training log.

The five checks compare a release with hubship's own reading of a checkpoint, so they cannot show a wrong reading.
"""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.evaluation import statistics
from pipeline.evaluation.photos import selection
from pipeline.evaluation.records import Evaluated, Sample

_CONFIDENCE = 0.9  # Each end of this interval is a one-sided test at 95%.


class Answer(NamedTuple):
    """A photo's right output and the model's answer."""

    reference: int  # -1 if no output stands for its class
    given: int
    weight: float  # how many photos of the whole split it stands for


class Expectation(NamedTuple):
    """What is known of a model's top-1 before it is measured."""

    outputs: int
    logged: float | None  # in percent
    logged_on: int  # the photos that the log's score is taken to rest on

    def beats_chance(self, answers: Sequence[Answer]) -> bool:
        """Return whether the answers are significantly better than guessing."""
        # Wilson's interval would call one lucky answer among a thousand classes significant, so the test is exact.
        return self.outputs > 1 and _binomial_tail(_correct(answers), len(answers), 1 / self.outputs) < 0.05

    def shortfall(self, answers: Sequence[Answer]) -> str | None:
        """Return how the answers fall short, in words that follow their score, or None if they do not."""
        chance, correct = 100 / self.outputs, _correct(answers)
        # A few photos cannot show that a good model beats chance, so a good model must also be ruled out.
        surely_poor = statistics.interval(correct, len(answers), 0.98)[1] < (chance + 100) / 2
        if 100 * correct / len(answers) <= chance or (surely_poor and not self.beats_chance(answers)):
            return f"is no better than chance, which is {chance:.3g}%"
        if self.logged is None:
            return None
        # The log counts the whole split, so each class weighs as it does there. Unequal weights cost precision.
        total = sum(answer.weight for answer in answers)
        share = sum(answer.weight for answer in answers if answer.given == answer.reference) / total
        effective = total**2 / sum(answer.weight**2 for answer in answers)
        highest = statistics.interval(min(share, 1) * effective, effective, _CONFIDENCE)[1]
        # The log's score is an estimate too, or one photo more wrong than a logged 100% would fail.
        lowest = statistics.interval(self.logged / 100 * self.logged_on, self.logged_on, _CONFIDENCE)[0]
        if highest < lowest:
            return f"is significantly below the {self.logged:.4g}% that the run's log gives these weights"
        return None


def expectation(evaluated: Evaluated, logged: float | None) -> Expectation:
    """Return what to expect of a model whose log gives it this top-1. A figure that is no percentage is ignored."""
    score = evaluated.score
    usable = logged if logged is not None and 0 <= logged <= 100 else None
    return Expectation(score.model_classes, usable, score.available or score.images)


def answers_of(evaluated: Evaluated, sample: Sample) -> list[Answer]:
    """Return each scored photo's answer, in the order of the sample."""
    labels = [photo.label for photo in selection.photos_of(sample)]
    sizes, chosen = dict(zip(sample.labels, sample.class_sizes, strict=True)), Counter(labels)
    with evaluated.predictions.path.open(encoding="utf-8", newline="") as stream:
        rows = zip(csv.DictReader(stream), labels, strict=True)
        return [Answer(int(row["label"] or -1), int(row["top1"]), sizes[label] / chosen[label]) for row, label in rows]


def _correct(answers: Sequence[Answer]) -> int:
    return sum(answer.given == answer.reference for answer in answers)


def _binomial_tail(successes: int, trials: int, probability: float) -> float:
    """Return the probability of at least so many successes."""

    def exactly(count: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        return math.exp(ways + count * math.log(probability) + (trials - count) * math.log1p(-probability))

    return math.fsum(map(exactly, range(successes, trials + 1)))
