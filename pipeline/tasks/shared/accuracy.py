"""Measure top-1, top-5 and balanced accuracy, and find the weakest classes."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import datasets
import numpy as np

from pipeline.tasks.records import NO_OUTPUT, Measured, Outcomes, WeakClass
from pipeline.tasks.shared import evaluate_core, intervals, wilson

MIN_PHOTOS_PER_CLASS = 10


class TopK(evaluate_core.Metric):  # type: ignore[misc]
    """This metric says for each photo whether it is right at top-1 and at top-5.

    It is defined here because `evaluate.load` downloads and runs code.
    """

    def _info(self) -> Any:
        index = datasets.Value("int32")
        return evaluate_core.MetricInfo(
            description="Whether the reference is the first prediction, and one of the first five.",
            citation="",
            features=datasets.Features({"predictions": datasets.List(index), "references": index}),
        )

    def _compute(self, predictions: Sequence[Sequence[int]], references: Sequence[int]) -> dict[str, list[bool]]:
        pairs = list(zip(predictions, references, strict=True))
        return {f"top{k}": [reference in ranked[:k] for ranked, reference in pairs] for k in (1, 5)}


def measure(outcomes: Outcomes, names: Sequence[str]) -> Measured:
    """Return the accuracy on the whole split, and the balanced one if its classes differ in size."""
    best, truths = outcomes.answers["top"][:, : min(5, len(names))].tolist(), outcomes.truths.tolist()
    with tempfile.TemporaryDirectory() as scratch:
        hits = TopK(keep_in_memory=True, cache_dir=scratch).compute(predictions=best, references=truths)
    estimates = {name: intervals.of_share(right, outcomes.weights) for name, right in hits.items()}
    details: dict[str, Any] = {}
    for name, (value, *interval) in estimates.items():
        details |= {name: value, f"{name}_correct": sum(hits[name]), f"{name}_interval": interval}
    pairs = ((names[true], names[top[0]]) for true, top in zip(truths, best, strict=True) if true != NO_OUTPUT)
    details["worst_classes"] = worst_classes(pairs, details["top1"])
    if len(names) <= 5:  # Every class is among the five best.
        del estimates["top5"]
    if np.ptp(outcomes.class_sizes):
        estimates["balanced_top1"] = intervals.of_share(hits["top1"], _balancing_weights(outcomes))
    return Measured(estimates, details)


def _balancing_weights(outcomes: Outcomes) -> np.ndarray:
    """Return the weights under which every class of the split counts the same."""
    weights: np.ndarray = 1 / np.bincount(outcomes.classes)[outcomes.classes]
    # A class that was drawn by luck also stands for those that were not.
    return weights if outcomes.all_classes else weights * np.maximum(1, outcomes.weights / outcomes.class_sizes)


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
        if images >= MIN_PHOTOS_PER_CLASS and (bounds := wilson.interval(correct, images))[1] < top1:
            mistake = max(sorted(counts), key=counts.__getitem__)
            weak.append(
                WeakClass(name=name, images=images, top1_correct=correct, top1_interval=bounds, mistaken_for=mistake)
            )
    return tuple(sorted(weak, key=lambda found: (found.top1_correct / found.images, found.name))[:5])
