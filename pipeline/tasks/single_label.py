"""Classification in which each photo has exactly one class."""

from pipeline.tasks.base import Metric, Task


class SingleLabel(Task):
    """The task of any head whose classes are known, unless a more specific one fits."""

    name = "single-label"
    pipeline_tag = "image-classification"
    metrics = (
        Metric("top1", "accuracy", "Top-1 accuracy (%)", lambda ranking: ranking.top1),
        Metric("top5", "top_5_accuracy", "Top-5 accuracy (%)", lambda ranking: ranking.top5),
    )
    rank = 0

    def fits(self) -> bool:
        return self.labels.are_known


TASK = SingleLabel
