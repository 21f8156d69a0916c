"""What a count of right answers says: its interval, the weakest classes, and the gate. Imports nothing heavy."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import NormalDist

from pipeline.core.errors import CheckError
from pipeline.evaluation.records import Gate, Score, WeakClass

MIN_PHOTOS_PER_CLASS = 10
GATE_CONFIDENCE = 0.99  # one-sided
# How alike two photos of one class fare. This allows classes' accuracies to scatter by 17 points around 80%.
CLASS_CORRELATION = 0.2


def interval(correct: float, total: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval in percent. Unlike the normal one, it keeps a width at 20 out of 20."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (correct + z**2 / 2) / (total + z**2)
    spread = z * math.sqrt(correct * (total - correct) / total + z**2 / 4) / (total + z**2)
    return round(100 * max(0.0, centre - spread), 2), round(100 * (centre + spread), 2)


def worst_classes(answers: Iterable[tuple[str, str]], top1: float) -> tuple[WeakClass, ...]:
    """Of (true name, answer) pairs: up to five classes whose whole interval lies below the overall `top1`."""
    given: dict[str, Counter[str]] = defaultdict(Counter)
    for name, answer in answers:
        given[name][answer] += 1
    weak = []
    for name, counts in given.items():
        images, correct = counts.total(), counts.pop(name, 0)
        if images >= MIN_PHOTOS_PER_CLASS and (bounds := interval(correct, images))[1] < top1:
            mistake = max(sorted(counts), key=counts.__getitem__)
            weak.append(
                WeakClass(name=name, images=images, top1_correct=correct, top1_interval=bounds, mistaken_for=mistake)
            )
    return tuple(sorted(weak, key=lambda found: (found.top1_correct / found.images, found.name))[:5])


def gate(score: Score, expected: float | None) -> Gate | None:
    if expected is None:
        return None
    if not score.imagenet_val:
        return Gate(expected=expected, ok=None, detail=f"{score.dataset} is not known to be ImageNet-val")
    # The known score is over all classes, so many photos of a few classes say less than their number.
    alike = CLASS_CORRELATION * (score.images / score.classes - 1) * max(0, 1 - score.classes / 1000)
    _, highest = interval(score.top1_correct / (1 + alike), score.images / (1 + alike), 2 * GATE_CONFIDENCE - 1)
    verdict = "is not significantly" if highest >= expected else "is significantly"
    return Gate(
        expected=expected,
        ok=highest >= expected,
        detail=f"top-1 {score.top1:.1f}% on {score.images:,} photos {verdict} below the expected {expected:g}%",
    )


def enforce(verdict: Gate | None) -> None:
    if verdict and verdict.ok is False:
        raise CheckError(
            f"The accuracy gate failed: {verdict.detail}.",
            "Check that evaluate.expect_top1 is this model's score, and check its weights, preprocessing and labels.",
        )
