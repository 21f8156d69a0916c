"""The records that describe a model without loading it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from pipeline import tasks
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.models.preprocessing import Preprocessing
from pipeline.recipe.values import Resolution
from pipeline.tasks.base import Labels, Task

Format = Literal["transformers", "timm"]


class ModelFiles(Record):
    """The files of a model folder. Their hashes are its identity, and `folders.of` opens it."""

    folder: Path
    files: dict[str, File]
    label_set: str | None = None  # set where it is known from outside the folder
    head: Labels | None = None  # set where the model is scored under other labels than its folder's
    timm_name: str | None = None  # set where timm's registry stands in for the config
    resolution: Resolution = "train"  # which of timm's two input sizes to use

    @classmethod
    def of_tag(cls, name: str, resolution: Resolution = "train") -> Self:
        """Return a model of timm's registry, without its weights."""
        return cls(folder=Path(), files={}, timm_name=name, resolution=resolution)

    def peek(self, name: str) -> dict[str, Any]:
        """Return the settings in one of the folder's JSON files as a hint, or none. Its library says what is wrong."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / name).read_bytes()))
        return {}


class Blueprint(Record):
    """The architecture and settings from which timm builds a model, with its preprocessing."""

    architecture: str
    model_args: dict[str, Any] = Field(default_factory=dict)
    pretrained_cfg: dict[str, Any]


class FormatChoice(Record):
    """The format that a release gets, and why."""

    format: Format
    reason: str
    family: str | None = None  # whose key rules the conversion needs


class Description(FormatChoice):
    """All that a model's settings say, which is enough to write the config of its release."""

    library: Format  # the format that it has now
    resolution: Resolution
    blueprint: Blueprint
    labels: Labels

    @property
    def task(self) -> Task:
        """The model's task."""
        return tasks.of(self.labels)

    @property
    def keeps_its_class(self) -> bool:
        """Whether it is a Transformers model that stays one. `blueprint.model_args` is then its config."""
        return self.format == "transformers" and not self.family


class Embedding(Record):
    """What a backbone's output is. A field is None where the model does not show it."""

    size: int | None
    pooling: str | None  # in words
    has_intermediates: bool  # whether timm can return its feature maps


class Configured(Record):
    """The config and the image processor of a release, and what its card says of the network."""

    config: File
    processor: File
    architecture: dict[str, Any]  # the family's part of the config
    title: str
    papers: tuple[str, ...]  # their ids on arXiv
    limits: tuple[str, ...]
    has_classifier_class: bool = True  # whether Transformers can put a new head on it
    preprocessing: Preprocessing
    at_test_resolution: Preprocessing | None  # set where timm tests at another size
    parameters: int
    multiply_adds: int | None  # None where the model does not run without weights
    embedding: Embedding | None  # None for a classifier
