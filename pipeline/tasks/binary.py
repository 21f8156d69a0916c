"""Classification into two classes by one logit, whose sigmoid is the probability of the second."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.tasks.base import THRESHOLD, Metric, Task
from pipeline.tasks.records import Answer, Difference, Estimate, Measured, Outcomes
from pipeline.tasks.shared import differences

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


class Binary(Task):
    """The task of a head with one output."""

    name = "binary"
    needs = "a head with one output"
    metrics = (
        Metric("auroc", "roc_auc", "AUROC"),
        Metric("accuracy", "accuracy", f"accuracy at {THRESHOLD}", logged_as="top1"),
        Metric("f1", "f1", f"F1 at {THRESHOLD}"),
    )
    activation = "sigmoid"

    def fits(self) -> bool:
        return self.labels.are_known and self.labels.outputs == 1

    def measure(self, outcomes: Outcomes, names: Sequence[str]) -> Measured:
        from pipeline.tasks.shared import intervals

        truths, given, weights = outcomes.truths == 1, self.decisions(outcomes), outcomes.weights
        estimates = {"auroc": auroc} if (auroc := self.separation(outcomes)) else {}
        estimates["accuracy"] = intervals.of_share(given == truths, weights)
        if truths.any():
            estimates["f1"] = intervals.of_f1(given, truths, weights)
        return Measured(estimates, {"threshold": THRESHOLD})

    def separation(self, outcomes: Outcomes) -> Estimate | None:
        from pipeline.tasks.shared import roc

        return roc.area(outcomes.answers["outputs"][:, 0], outcomes.truths == 1)

    def likeliest_order(self, outcomes: Outcomes) -> list[int] | None:
        auroc = self.separation(outcomes)
        return [1, 0] if auroc and auroc.high < 50 and self.labels.negative else None

    def decisions(self, outcomes: Outcomes) -> ndarray:
        return outcomes.answers["outputs"][:, 0] >= 0  # where the sigmoid reaches the threshold

    def mistakes(self, outcomes: Outcomes) -> ndarray:
        counts: ndarray = (self.decisions(outcomes) != outcomes.truths).astype(int)
        return counts

    def columns(self, outcomes: Outcomes, hashes: Sequence[str]) -> dict[str, Sequence[Any]]:
        from scipy.special import expit

        logits = outcomes.answers["outputs"][:, 0]
        return {
            "label": outcomes.truths.tolist(),
            "predicted": self.decisions(outcomes).astype(int).tolist(),
            "probability": [f"{value:.6f}" for value in expit(logits)],
            "logit": [f"{value:.9g}" for value in logits],
        }

    @staticmethod
    def answer_in(row: Mapping[str, str]) -> Answer:
        truth, given, probability = int(row["label"]), int(row["predicted"]), float(row["probability"])
        return Answer(frozenset([truth]), frozenset([given]), max(probability, 1 - probability), [float(row["logit"])])

    @staticmethod
    def difference(first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float]) -> Difference | None:
        auroc, accuracy, _ = Binary.metrics
        return differences.of_auroc(auroc, first, second) or differences.of_accuracy(accuracy, first, second, weights)

    def changed_answers(self, wanted: Tensor, got: Tensor) -> int:
        return int(((got >= 0) != (wanted >= 0)).sum())


TASK = Binary
