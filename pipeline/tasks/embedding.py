"""Feature extraction, in which the model's output is a vector that describes the photo."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.tasks.base import Metric, Task
from pipeline.tasks.records import Answer, Difference, Measured, Outcomes
from pipeline.tasks.shared import differences

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


class Embedding(Task):
    """The task of a backbone, and of a head whose outputs are no known classes."""

    name = "embedding"
    needs = "a backbone, or a head without class names"
    pipeline_tag = "image-feature-extraction"
    metrics = (Metric("recall_at_1", "recall_at_1", "recall at 1"),)
    activation = None
    photos_per_class = 5
    rank = 0

    def fits(self) -> bool:
        return not self.labels.are_known

    def measure(self, outcomes: Outcomes, names: Sequence[str]) -> Measured:
        from pipeline.tasks.shared import retrieval

        recall = retrieval.recall_at_1(self.decisions(outcomes), outcomes.classes, all_classes=outcomes.all_classes)
        return Measured({"recall_at_1": recall} if recall else {}, {})

    def decisions(self, outcomes: Outcomes) -> ndarray:
        from pipeline.tasks.shared import retrieval

        return retrieval.nearest(outcomes.answers["outputs"])

    def mistakes(self, outcomes: Outcomes) -> ndarray:
        counts: ndarray = (outcomes.classes[self.decisions(outcomes)] != outcomes.classes).astype(int)
        return counts

    def columns(self, outcomes: Outcomes, hashes: Sequence[str]) -> dict[str, Sequence[Any]]:
        nearest = self.decisions(outcomes)
        return {"nearest": [hashes[n] for n in nearest], "nearest_class": outcomes.classes[nearest].tolist()}

    @staticmethod
    def answer_in(row: Mapping[str, str]) -> Answer:
        return Answer(frozenset([int(row["class"])]), frozenset([int(row["nearest_class"])]), neighbour=row["nearest"])

    @staticmethod
    def difference(first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float]) -> Difference | None:
        return differences.of_recall(Embedding.metrics[0], first, second)

    def changed_answers(self, wanted: Tensor, got: Tensor) -> None:
        return None


TASK = Embedding
