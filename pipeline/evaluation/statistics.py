"""Compute an accuracy's confidence interval, the weakest classes and the accuracy gate, without heavy imports."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import NormalDist

from pipeline.core.errors import CheckError
from pipeline.evaluation.records import Gate, Score, WeakClass

MIN_PHOTOS_PER_CLASS = 10
GATE_CONFIDENCE = 0.99  # one-sided
# The intraclass correlation of right answers. It lets the classes' accuracies scatter by 17 points around 80%.
CLASS_CORRELATION = 0.2


def interval(correct: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """Return Wilson's score interval in percent. Unlike the normal approximation, it has a width at 20 out of 20."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (correct + z**2 / 2) / (total + z**2)
    spread = z * math.sqrt(correct * (total - correct) / total + z**2 / 4) / (total + z**2)
    return round(100 * max(0.0, centre - spread), 2), round(100 * (centre + spread), 2)


def worst_classes(answers: Iterable[tuple[str, str]], top1: float) -> tuple[WeakClass, ...]:
    """Return up to five classes, worst first, whose whole confidence interval lies below the overall `top1`.

    `answers` holds a (true class, predicted class) pair for each photo.
    """
    answers_by_class: dict[str, Counter[str]] = defaultdict(Counter)
    for name, answer in answers:
        answers_by_class[name][answer] += 1
    weak = []
    for name, counts in answers_by_class.items():
        images, correct = counts.total(), counts.pop(name, 0)
        if images >= MIN_PHOTOS_PER_CLASS and (bounds := interval(correct, images))[1] < top1:
            mistake = max(sorted(counts), key=counts.__getitem__)
            weak.append(
                WeakClass(name=name, images=images, top1_correct=correct, top1_interval=bounds, mistaken_for=mistake)
            )
    return tuple(sorted(weak, key=lambda found: (found.top1_correct / found.images, found.name))[:5])


def gate(score: Score, expected: float | None) -> Gate | None:
    """Test whether top-1 is significantly below the `expected` ImageNet-val score. Return None if none is expected."""
    if expected is None:
        return None
    if not score.imagenet_val:
        return Gate(expected=expected, ok=None, detail=f"{score.dataset} is not known to be ImageNet-val")
    # The expected score covers all classes, so many photos of a few classes count as a smaller sample.
    design_effect = 1 + CLASS_CORRELATION * (score.images / score.classes - 1) * max(0, 1 - score.classes / 1000)
    _, highest = interval(score.top1_correct / design_effect, score.images / design_effect, 2 * GATE_CONFIDENCE - 1)
    verdict = "is not significantly" if highest >= expected else "is significantly"
    return Gate(
        expected=expected,
        ok=highest >= expected,
        detail=f"top-1 {score.top1:.1f}% on {score.images:,} photos {verdict} below the expected {expected:g}%",
    )


def enforce(verdict: Gate | None) -> None:
    """Raise `CheckError` if the gate failed. One that is absent or could not be decided passes."""
    if verdict and verdict.ok is False:
        raise CheckError(
            f"The accuracy gate failed: {verdict.detail}.",
            "Check that evaluate.expect_top1 is this model's score, and check its weights, preprocessing and labels.",
        )
