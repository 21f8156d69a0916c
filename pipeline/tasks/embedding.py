"""Feature extraction, in which the model's output is a vector that describes the photo."""

from pipeline.tasks.base import Task


class Embedding(Task):
    """The task of a backbone, and of a head whose outputs are no known classes."""

    name = "embedding"
    pipeline_tag = "image-feature-extraction"
    rank = 0

    def fits(self) -> bool:
        return not self.labels.are_known

    def why_unscored(self) -> str:
        return f"its {self.labels.outputs:,} outputs are no known classes" if self.labels.outputs else "it has no head"


TASK = Embedding
