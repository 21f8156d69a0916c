"""Judges a score by what is known from outside the model's files: chance, and the training log.

The five checks compare a release with hubship's own reading of a checkpoint, so they cannot show a wrong reading.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.evaluation import outcome_file
from pipeline.evaluation.records import Evaluated, Judgement, Score
from pipeline.tasks.base import Metric, Task
from pipeline.tasks.records import Outcomes
from pipeline.tasks.shared import binomial, intervals, wilson

_CONFIDENCE = 0.9  # Each end of this interval is a one-sided test at 95%.
_TOP1, _AUROC = Metric("top1", "accuracy", "top-1"), Metric("auroc", "roc_auc", "AUROC")


class Answer(NamedTuple):
    """A photo's right output and the model's answer."""

    reference: int  # -1 if no output stands for its class
    given: int
    weight: float  # how many photos of the whole split it stands for


class Expectation(NamedTuple):
    """What is known of a model's score before it is measured."""

    outputs: int
    logged: float | None  # in percent
    logged_on: int  # the photos that the log's score is taken to rest on

    def beats_chance(self, answers: Sequence[Answer]) -> bool:
        """Return whether the answers are significantly better than guessing."""
        # Wilson's interval would call one lucky answer among a thousand classes significant, so the test is exact.
        return binomial.tail(*_balanced(answers), 1 / self.outputs) < 0.05

    def shortfall(self, answers: Sequence[Answer]) -> str | None:
        """Return how the answers fall short, in words that follow their score, or None if they do not."""
        chance, (correct, photos) = 100 / self.outputs, _balanced(answers)
        # A few photos cannot show that a good model beats chance, so a good model must also be ruled out.
        surely_poor = wilson.interval(correct, photos, 0.98)[1] < (chance + 100) / 2
        if 100 * correct / photos <= chance or (surely_poor and not self.beats_chance(answers)):
            unequal = photos != len(answers)
            return f"is no better than chance, which is {chance:.3g}%" + (
                ", once each class counts the same" if unequal else ""
            )
        # The log counts the whole split, so each class weighs as it does there.
        hits, weights = [one.given == one.reference for one in answers], [one.weight for one in answers]
        return self.below_the_log(intervals.of_share(hits, weights, confidence=_CONFIDENCE).high)

    def below_the_log(self, highest: float) -> str | None:
        """Return words for a score whose interval ends at `highest`, if that is significantly below the log's."""
        if self.logged is None:
            return None
        # The log's score is an estimate too, or one photo more wrong than a logged 100% would fail.
        if highest < wilson.interval(self.logged / 100 * self.logged_on, self.logged_on, _CONFIDENCE)[0]:
            return f"is significantly below the {self.logged:.4g}% that the run's log gives these weights"
        return None


def judge(evaluated: Evaluated, task: Task, logged: Mapping[str, float]) -> Judgement:
    """Hold a score to chance, and to the metrics that the run's log gives the same weights."""
    score, outcomes = evaluated.score, outcome_file.read(evaluated)
    if score.top1 is not None:
        expected, answers = expectation(score, logged), answers_of(outcomes)
        return Judgement(
            metric=_TOP1,
            value=score.top1,
            logged=expected.logged,
            shortfall=expected.shortfall(answers),
            beats_chance=expected.beats_chance(answers),
        )
    # A threshold's scores depend on how common the labels are, so chance is judged by how the photos are ranked.
    auroc = task.separation(outcomes)
    if auroc and (auroc.value <= 50 or (auroc.low <= 50 and auroc.high < 75)):
        shortfall = "is no better than chance, which is 50%"
        return Judgement(metric=_AUROC, value=auroc.value, logged=None, shortfall=shortfall, beats_chance=False)
    figures = score.figures()
    metric, estimate = next((pair for pair in figures if pair[0].logged_as in logged), figures[0])
    expected = expectation(score, logged, metric.logged_as)
    return Judgement(
        metric=metric,
        value=estimate.value,
        logged=expected.logged,
        shortfall=expected.below_the_log(estimate.high),
        beats_chance=bool(auroc and auroc.low > 50),
    )


def expectation(score: Score, logged: Mapping[str, float], metric: str | None = "top1") -> Expectation:
    """Return what to expect of a model whose log has these metrics. A figure that is no percentage is ignored."""
    value = logged.get(metric or "", -1)
    return Expectation(score.model_classes, value if 0 <= value <= 100 else None, score.available or score.images)


def answers_of(outcomes: Outcomes) -> list[Answer]:
    """Return each scored photo's answer from a single-label model."""
    columns = outcomes.truths, outcomes.answers["top"][:, 0], outcomes.weights
    return [Answer(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _balanced(answers: Sequence[Answer]) -> tuple[int, int]:
    """Return the right answers and the photos that they are worth if every class counts the same.

    Otherwise a model that always names the largest class would beat chance.
    """
    sizes = Counter(answer.reference for answer in answers)
    share = math.fsum(1 / sizes[one.reference] for one in answers if one.given == one.reference) / len(sizes)
    photos = round(len(sizes) ** 2 / math.fsum(1 / size for size in sizes.values()))
    return round(share * photos), photos
