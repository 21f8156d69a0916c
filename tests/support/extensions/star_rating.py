"""A task for tests: ordered classes, where an answer that is one star off is nearly right."""

from pipeline.tasks.base import Metric
from pipeline.tasks.single_label import SingleLabel


class StarRating(SingleLabel):
    name = "star-rating"
    metrics = (Metric("within_one", "accuracy_within_one", "within one star"),)
    rank = 1

    def fits(self):
        return bool(self.labels.names) and all(name.endswith(" stars") for name in self.labels.names)

    def measure(self, outcomes, names):
        from pipeline.tasks.shared import intervals

        near = intervals.of_share(abs(self.decisions(outcomes) - outcomes.truths) <= 1, outcomes.weights)
        return super().measure(outcomes, names)._replace(estimates={"within_one": near})


TASK = StarRating
