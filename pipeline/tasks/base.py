"""Defines a task: all that depends on what a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pipeline.core.records import Record
from pipeline.tasks.records import Answer, Difference, Estimate, Measured, Outcomes

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

THRESHOLD = 0.5  # the probability from which a sigmoid's label counts as given
PROJECTING_CLASS = "CLIPVisionModelWithProjection"


class Labels(Record):
    """The size of a model's head, and what is known of its classes."""

    outputs: int  # 0 for a backbone
    label_set: str | None = None
    names: tuple[str, ...] = ()  # set unless there is a label set; one output may have two, the negative class first
    placeholders: bool = False  # whether `names` only number the classes of a classifier
    independent: bool | None = None  # whether several classes can hold at once; None where nothing says
    projects: bool = False  # whether the head is CLIP's projection in Transformers' own class

    @property
    def are_known(self) -> bool:
        """Whether the outputs are known to be classes."""
        return bool(self.label_set or self.names)

    @property
    def negative(self) -> str | None:
        """The class that has no output of its own, if it is named."""
        return self.names[0] if len(self.names) > self.outputs else None

    def in_words(self) -> str:
        """Describe the head, for a message."""
        if self.outputs < 2:
            return "one output" if self.outputs else "no head"
        recorded = {True: " that are recorded as multi-label", False: " that are recorded as single-label", None: ""}
        return f"{self.outputs:,} {'classes' if self.are_known else 'unnamed outputs'}{recorded[self.independent]}"


class Metric(NamedTuple):
    """One figure that a release can claim, in percent."""

    name: str  # its key in a score's `metrics`
    hub_type: str  # its type in the card's `model-index`
    title: str  # as it stands within a sentence
    logged_as: str | None = None  # its standard name in a training log

    @property
    def heading(self) -> str:
        """The title as it starts a line."""
        return self.title if self.title[1].isupper() else self.title[0].upper() + self.title[1:]


class Task(ABC):
    """The task of one model. Its methods import NumPy and the metrics' libraries themselves."""

    name: str
    needs: str  # the head that it needs, in words
    pipeline_tag = "image-classification"
    metrics: tuple[Metric, ...]
    activation: Literal["softmax", "sigmoid"] | None  # what `pipeline()` must apply to the outputs
    independent: bool | None = None  # what stating this task says of `Labels.independent`
    needs_all_outputs = True  # If it does not, each photo's six best are kept, and half precision can find them.
    photos_per_class = 1  # If it needs more, the subset has fewer classes rather than fewer photos of each.
    rank = 1  # Where several tasks fit a model, the highest rank wins.

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @abstractmethod
    def fits(self) -> bool:
        """Return whether a model with `self.labels` can have this task."""

    @abstractmethod
    def measure(self, outcomes: Outcomes, names: Sequence[str]) -> Measured:
        """Return the metrics of these outcomes. `names` are those of the model's classes."""

    @abstractmethod
    def decisions(self, outcomes: Outcomes) -> ndarray:
        """Return each photo's answer, by which two models agree on it or differ."""

    @abstractmethod
    def mistakes(self, outcomes: Outcomes) -> ndarray:
        """Return the number of mistakes on each photo, by which a paired test tells the better of two models."""

    @abstractmethod
    def columns(self, outcomes: Outcomes, hashes: Sequence[str]) -> dict[str, Sequence[Any]]:
        """Return the task's columns of `predictions.csv`. `hashes` are those of the photos."""

    @abstractmethod
    def changed_answers(self, wanted: Tensor, got: Tensor) -> int | None:
        """Return how many photos of a batch get another answer from `got`, or None if a photo alone has no answer."""

    # These three serve a comparison of two models. A job that only pushes calls them, so they may not need NumPy.
    @staticmethod
    @abstractmethod
    def answer_in(row: Mapping[str, str]) -> Answer:
        """Return the answer that `columns` wrote into a row of `predictions.csv`."""

    @staticmethod
    def failed_classes(answers: Sequence[Answer]) -> list[frozenset[int]]:
        """Return for each photo the classes that `mistakes` counts against the model."""
        return [answer.truth - answer.given for answer in answers]

    @staticmethod
    @abstractmethod
    def difference(first: Sequence[Answer], second: Sequence[Answer], weights: Sequence[float]) -> Difference | None:
        """Return the leading metric that two models' answers for the same photos allow, if they allow any."""

    def separation(self, outcomes: Outcomes) -> Estimate | None:
        """Return how well the outputs tell the labels apart, as an AUROC, if the task is held to chance by that."""
        return None

    def likeliest_order(self, outcomes: Outcomes) -> list[int] | None:
        """Return the order of the class names that fits the answers clearly better than theirs, if one does."""
        return None

    @property
    def template(self) -> str:
        """The card's template in `model_cards`, which fills the blocks of `base.md.j2`."""
        return f"tasks/{self.name}.md.j2"

    @property
    def auto_class(self) -> str:
        """The name of the Transformers class that loads the model. No Auto class keeps CLIP's projection."""
        if self.labels.projects:
            return PROJECTING_CLASS
        return "AutoModelForImageClassification" if self.labels.outputs else "AutoModel"

    @property
    def output_name(self) -> str:
        """The name of the model's output, in Transformers and in an export."""
        if self.labels.projects:
            return "image_embeds"
        return "logits" if self.labels.outputs else "pooler_output"

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return what `pipeline()` must give for a head's logits. It takes an unnamed head for a classifier."""
        return logits.sigmoid() if self.activation == "sigmoid" or self.labels.outputs == 1 else logits.softmax(-1)
