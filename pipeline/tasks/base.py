"""Defines a task: all that depends on what a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pipeline.core.records import Record

if TYPE_CHECKING:
    from torch import Tensor


class Labels(Record):
    """The size of a model's head, and what is known of its classes."""

    outputs: int  # 0 for a backbone
    label_set: str | None = None
    names: tuple[str, ...] = ()  # set where the classes are not those of a label set
    placeholders: bool = False  # whether `names` only number the classes of a classifier
    independent: bool = False  # whether several classes can hold at once

    @property
    def are_known(self) -> bool:
        """Whether the outputs are known to be classes."""
        return bool(self.label_set or self.names)


class Ranking(NamedTuple):
    """A model's answers on the scored photos, from which a task computes its metrics."""

    best: Sequence[Sequence[int]]  # each photo's likeliest outputs, the best first
    references: Sequence[int]  # each photo's right output
    top1: float
    top5: float


class Metric(NamedTuple):
    """One figure that a release claims, in percent."""

    name: str  # its key in a score's `metrics`
    hub_type: str  # its type in the card's `model-index`
    title: str
    compute: Callable[[Ranking], float]


class Task(ABC):
    """The task of one model."""

    name: str
    pipeline_tag: str
    metrics: tuple[Metric, ...] = ()
    rank = 1  # Where several tasks fit a model, the highest rank wins.

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @abstractmethod
    def fits(self) -> bool:
        """Return whether a model with `self.labels` can have this task."""

    @property
    def template(self) -> str:
        """The card's template in `model_cards`, which fills the blocks of `base.md.j2`."""
        return f"tasks/{self.name}.md.j2"

    @property
    def auto_class(self) -> str:
        """The name of the Transformers Auto class that loads the model."""
        return "AutoModelForImageClassification" if self.labels.outputs else "AutoModel"

    @property
    def output_name(self) -> str:
        """The name of the model's output, in Transformers and in an export."""
        return "logits" if self.labels.outputs else "pooler_output"

    def activation(self, logits: Tensor) -> Tensor:
        """Return the probabilities that `pipeline()` must give for a head's logits."""
        return logits.sigmoid() if self.labels.independent or self.labels.outputs == 1 else logits.softmax(-1)

    def changed_answers(self, wanted: Tensor, got: Tensor) -> int:
        """Return how many photos of a batch get another answer from `got` than from `wanted`."""
        return int((got.argmax(1) != wanted.argmax(1)).sum())

    def why_unscored(self) -> str | None:
        """Return the reason why no photos can score this model, if there is one."""
        return None
