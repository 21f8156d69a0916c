"""A source that has been read, as the stages take it."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

from pipeline import tasks
from pipeline.checks.records import Verified
from pipeline.core.filenames import CONFIG, CURVES, PROCESSOR, WEIGHTS
from pipeline.core.files import File
from pipeline.evaluation.photos.records import Dataset
from pipeline.models.records import Description, Format, ModelFiles
from pipeline.sources.records import Assumption, Origin

if TYPE_CHECKING:
    from pipeline.checks.subject import Subject


class Source(Origin):
    """What the stages ask of any source. Most are a `ModelSource`, and a kind that is no PyTorch model has its own."""

    format: str  # of the release
    reason: str  # for that format

    @property
    def task_name(self) -> str | None:
        """The name of the model's task, if it has one of hubship's."""
        return None

    def for_key(self) -> dict[str, Any]:
        """Leave out what only the card says of a local source, so that renaming its file reruns no stage."""
        only_shown = {"id", "training", "logged", "curves", "notes", "assumptions"} if self.local else set()
        fields = {name: value for name, value in self if name not in only_shown}
        return fields | {"inputs": [file.sha256 for file in self.inputs]}

    @abstractmethod
    def skipped_stages(self, *, has_dataset: bool) -> dict[str, str]:
        """Return the stages that do not apply, with the reasons. `has_dataset` says whether the user chose one."""

    @abstractmethod
    def verify(self, fetched: ModelFiles, released: ModelFiles, device: str) -> Verified:
        """Check the files of the release against those that were fetched."""

    @abstractmethod
    def class_names(self) -> tuple[str, ...]:
        """Return the names of the classes, unless there are none or they are those of a label set."""

    @abstractmethod
    def model_file_names(self) -> list[str]:
        """Return the names that the model's files will have in the release."""

    @abstractmethod
    def further_files(self) -> dict[str, File | bytes]:
        """Return the files that the source adds to its release beside the model's."""

    @abstractmethod
    def card_templates(self) -> list[str]:
        """Return the templates that can render the card. The first one that exists is used."""

    @abstractmethod
    def card_metadata(self) -> dict[str, Any]:
        """Return the entries of the card's metadata that describe the model, with at least `tags`."""


class ModelSource(Description, Source):
    """A source that is a model folder in timm's or Transformers' format."""

    format: Format

    @property
    def task_name(self) -> str:
        return self.task.name

    def with_task(self, dataset: Dataset | None, *, from_class_folders: bool) -> Self:
        """Settle whether a head is single-label, by the scored photos or else by the folders that named its classes.

        Where nothing tells for a user's own weights, that is an assumption. A model folder has its library's softmax.
        """
        head, assumptions = self.labels, self.assumptions
        if dataset:
            head = tasks.with_dataset(head, dataset.name, multi_label=dataset.multi_label)
        is_open = head.independent is None and head.are_known and head.outputs > 1
        if is_open and (self.training or self.inputs) and not (from_class_folders or self.untrained):
            assumptions += (Assumption(setting="configure.task", value=tasks.of(head).name),)
        head = head.model_copy(update={"independent": False}) if is_open else head
        return self.model_copy(update={"labels": head, "assumptions": assumptions})

    def skipped_stages(self, *, has_dataset: bool) -> dict[str, str]:
        reason = self._why_unscored(has_dataset=has_dataset)
        return {"evaluate": f"no accuracy is claimed, since {reason}"} if reason else {}

    def verify(self, fetched: ModelFiles, released: ModelFiles, device: str) -> Verified:
        return self.check(self.subject(fetched, released, device))

    def subject(self, fetched: ModelFiles, released: ModelFiles, device: str) -> Subject:
        """Load the source for the checks."""
        from pipeline.checks.subject import Subject
        from pipeline.models import devices

        return Subject.of(fetched, self.labels, released, devices.choose(device))

    def check(self, subject: Subject) -> Verified:
        """Run the checks, and refuse the source if it is no working model."""
        from pipeline.checks import soundness, suite

        verified = suite.run(subject)
        if not self.is_tag:
            soundness.require_varying_output(subject, verified)
        return verified

    def class_names(self) -> tuple[str, ...]:
        return self.labels.names

    def model_file_names(self) -> list[str]:
        return [CONFIG, PROCESSOR, WEIGHTS]

    def further_files(self) -> dict[str, File | bytes]:
        return {CURVES: self.curves} if self.curves else {}

    def card_templates(self) -> list[str]:
        of_the_family = [f"{self.family}.md.j2"] if self.format == "transformers" else []
        return [*of_the_family, self.task.template]

    def card_metadata(self) -> dict[str, Any]:
        kind = (
            [self.family or self.blueprint.architecture] if self.format == "transformers" else ["timm", "transformers"]
        )
        datasets = ["ILSVRC/imagenet-1k"] if self.labels.label_set == "imagenet-1k" else None
        return {"pipeline_tag": self.task.pipeline_tag, "datasets": datasets, "tags": ["vision", *kind]}

    def _why_unscored(self, *, has_dataset: bool) -> str | None:
        if self.untrained:
            return "its head is untrained"
        if (channels := self.blueprint.pretrained_cfg["input_size"][0]) not in (1, 3):
            return f"no photo has {channels} channels"
        if self.labels.are_known and not (has_dataset or self.labels.label_set):
            return "its classes are no ImageNet's, and no --dataset was given"
        return None
