"""Classification in which each photo has exactly one class."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.tasks.base import Metric, Task
from pipeline.tasks.records import NO_OUTPUT, Answer, Difference, Measured, Outcomes
from pipeline.tasks.shared import differences

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


class SingleLabel(Task):
    """The task of any head whose classes are known, unless a more specific one fits."""

    name = "single-label"
    needs = "a head with two classes or more, of which each photo has one"
    metrics: tuple[Metric, ...] = (
        Metric("top1", "accuracy", "top-1 accuracy", logged_as="top1"),
        Metric("top5", "top_5_accuracy", "top-5 accuracy"),
        Metric("balanced_top1", "balanced_accuracy", "balanced top-1 accuracy"),
    )
    activation = "softmax"
    independent = False
    needs_all_outputs = False
    rank = 0

    def fits(self) -> bool:
        return self.labels.are_known and self.labels.outputs > 1 and not self.labels.independent

    def measure(self, outcomes: Outcomes, names: Sequence[str]) -> Measured:
        from pipeline.tasks.shared import accuracy

        return accuracy.measure(outcomes, names)

    def decisions(self, outcomes: Outcomes) -> ndarray:
        return outcomes.answers["top"][:, 0]

    def mistakes(self, outcomes: Outcomes) -> ndarray:
        counts: ndarray = (self.decisions(outcomes) != outcomes.truths).astype(int)
        return counts

    def columns(self, outcomes: Outcomes, hashes: Sequence[str]) -> dict[str, Sequence[Any]]:
        indices = {"label": outcomes.truths} | {f"top{k + 1}": outcomes.answers["top"][:, k] for k in range(5)}
        shown = {name: ["" if n == NO_OUTPUT else n for n in column.tolist()] for name, column in indices.items()}
        return {**shown, "probability": [f"{value:.4f}" for value in outcomes.answers["probability"]]}

    @staticmethod
    def answer_in(row: Mapping[str, str]) -> Answer:
        return Answer(
            frozenset([int(row["label"] or NO_OUTPUT)]), frozenset([int(row["top1"])]), float(row["probability"])
        )

    @staticmethod
    def difference(first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float]) -> Difference | None:
        return differences.of_accuracy(SingleLabel.metrics[0], first, second, weights)

    def changed_answers(self, wanted: Tensor, got: Tensor) -> int:
        return int((got.argmax(1) != wanted.argmax(1)).sum())


TASK = SingleLabel
