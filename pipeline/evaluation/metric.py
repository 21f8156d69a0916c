"""Define top-k accuracy as a metric of the `evaluate` library."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate


class TopK(evaluate.Metric):  # type: ignore[misc]
    """This metric counts the correct top-1 and top-5 answers.

    It is defined here because `evaluate.load` downloads and runs code.
    """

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
