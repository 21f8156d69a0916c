"""Top-k accuracy with its confidence interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import datasets
import evaluate

_Z = NormalDist().inv_cdf(0.975)


class TopK(evaluate.Metric):  # type: ignore[misc]
    """Defined here because `evaluate.load` downloads and runs code."""

    def _info(self) -> Any:
        index = datasets.Value("int32")
        return evaluate.MetricInfo(
            description="How often the reference is the first prediction, and one of the first five.",
            citation="",
            features=datasets.Features({"predictions": datasets.List(index), "references": index}),
        )

    def _compute(self, predictions: Sequence[Sequence[int]], references: Sequence[int]) -> dict[str, int]:
        pairs = list(zip(predictions, references, strict=True))
        return {f"top{k}": sum(reference in ranked[:k] for ranked, reference in pairs) for k in (1, 5)}


def interval(correct: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval in percent. Unlike the normal one, it keeps a width at 20 out of 20."""
    centre = (correct + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * math.sqrt(correct * (total - correct) / total + _Z**2 / 4) / (total + _Z**2)
    return round(100 * max(0.0, centre - spread), 2), round(100 * (centre + spread), 2)
