"""A task for tests: ordered classes, where an answer that is one star off is nearly right."""

from statistics import fmean

from pipeline.tasks.base import Metric, Task


def _within_one(ranking):
    return 100 * fmean(abs(best[0] - right) <= 1 for best, right in zip(ranking.best, ranking.references, strict=True))


class StarRating(Task):
    name = "star-rating"
    pipeline_tag = "image-classification"
    metrics = (Metric("within_one", "accuracy_within_one", "Within one star (%)", _within_one),)

    def fits(self):
        return bool(self.labels.names) and all(name.endswith(" stars") for name in self.labels.names)


TASK = StarRating
