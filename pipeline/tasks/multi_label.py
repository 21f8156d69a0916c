"""Classification in which a photo has any number of labels, each with a sigmoid of its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline.tasks.base import THRESHOLD, Metric, Task
from pipeline.tasks.records import NO_OUTPUT, Estimate, Measured, Outcomes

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
        each = enumerate(expit(outcomes.answers["outputs"].T.astype(float)))
        return {**lists, **{f"probability{n}": [f"{value:.9g}" for value in column] for n, column in each}}

    def changed_answers(self, wanted: Tensor, got: Tensor) -> int:
        return int(((got >= 0) != (wanted >= 0)).any(1).sum())


TASK = MultiLabel
