"""Classification in which a photo has any number of labels, each with a sigmoid of its own."""

from array import array
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.tasks.base import THRESHOLD, Metric, Task
from pipeline.tasks.records import NO_OUTPUT, Answer, Difference, Estimate, Measured, Outcomes
from pipeline.tasks.shared import differences

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

MAX_PROBABILITY_COLUMNS = 200  # With more labels, `predictions.csv` would outgrow the model.


class MultiLabel(Task):
    """The task of a head whose classes are recorded, stated or shown to be independent."""

    name = "multi-label"
    needs = "a head with two labels or more that can hold at once"
    metrics = (
        Metric("map", "mean_average_precision", "mAP", logged_as="map"),
        Metric("f1_micro", "f1_micro", f"micro F1 at {THRESHOLD}"),
        Metric("f1_macro", "f1_macro", f"macro F1 at {THRESHOLD}"),
    )
    activation = "sigmoid"
    independent = True

    def fits(self) -> bool:
        return self.labels.are_known and self.labels.outputs > 1 and bool(self.labels.independent)

    def measure(self, outcomes: Outcomes, names: Sequence[str]) -> Measured:
        from pipeline.tasks.shared import label_metrics

        return label_metrics.measure(outcomes.answers["outputs"], self.decisions(outcomes), outcomes.truths, names)

    def separation(self, outcomes: Outcomes) -> Estimate | None:
        from pipeline.tasks.shared import roc

        return roc.mean_area(outcomes.answers["outputs"], outcomes.truths)

    def likeliest_order(self, outcomes: Outcomes) -> list[int] | None:
        from pipeline.tasks.shared import roc

        return roc.best_order(outcomes.answers["outputs"], outcomes.truths)

    def decisions(self, outcomes: Outcomes) -> ndarray:
        return outcomes.answers["outputs"] >= 0  # where the sigmoid reaches the threshold

    def mistakes(self, outcomes: Outcomes) -> ndarray:
        counts: ndarray = ((self.decisions(outcomes) != outcomes.truths) & (outcomes.truths != NO_OUTPUT)).sum(1)
        return counts

    def columns(self, outcomes: Outcomes, hashes: Sequence[str]) -> dict[str, Sequence[Any]]:
        from scipy.special import expit

        marked = {"label": outcomes.truths == 1, "predicted": self.decisions(outcomes)}
        lists = {name: [" ".join(map(str, row.nonzero()[0].tolist())) for row in rows] for name, rows in marked.items()}
        if self.labels.outputs > MAX_PROBABILITY_COLUMNS:
            return dict(lists)
        # A large logit's probability rounds to 1, so only the logits keep the photos' order.
        logits = outcomes.answers["outputs"].T.astype(float)
        each = {
            f"{name}{n}": [f"{value:.9g}" for value in column]
            for name, columns in (("probability", expit(logits)), ("logit", logits))
            for n, column in enumerate(columns)
        }
        return {**lists, **each}

    @staticmethod
    def answer_in(row: Mapping[str, str]) -> Answer:
        truth, given = (frozenset(map(int, row[name].split())) for name in ("label", "predicted"))
        scores = array("d", (float(value) for name, value in row.items() if name.startswith("logit")))
        return Answer(truth, given, scores=scores)

    @staticmethod
    def failed_classes(answers: Sequence[Answer]) -> list[frozenset[int]]:
        known = differences.present_classes(answers)  # The dataset may know nothing of any other label.
        return [(answer.truth ^ answer.given) & known for answer in answers]

    @staticmethod
    def difference(first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float]) -> Difference | None:
        mean_precision, micro_f1, _ = MultiLabel.metrics
        return differences.of_map(mean_precision, first, second) or differences.of_micro_f1(micro_f1, first, second)

    def changed_answers(self, wanted: Tensor, got: Tensor) -> int:
        return int(((got >= 0) != (wanted >= 0)).any(1).sum())


TASK = MultiLabel
