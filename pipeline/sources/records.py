"""The records of a source: where it is, what was done to it, and what it holds."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from pipeline.core.files import File, sha256_of
from pipeline.core.records import Record
from pipeline.formats.records import KerasReport, NcnnReport
from pipeline.hub.records import License
from pipeline.models.records import Blueprint, Format, FormatChoice, ModelFiles
from pipeline.recipe.values import Resolution
from pipeline.tasks.base import Labels
from pipeline.training.records import CheckpointReport, Log, Training, WeightsKind

# Stored releases hold this note, by which `push` knows them.
PLACEHOLDERS = "No --labels were given, so the classes are only numbered: LABEL_0, LABEL_1 and so on."
_Hex = Annotated[str, Field(pattern="^[0-9a-f]+$")]


class InputFile(Record):
    """A user's file that a release is made from."""

    name: str
    sha256: str
    size: int

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(name=path.name, sha256=sha256_of(path), size=path.stat().st_size)


class Parent(Record):
    name: str
    repo: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None
    revision: _Hex | None
    sha256: _Hex  # of its weights


class Blend(Record):
    """Users store this beside blended weights."""

    alpha: float  # the first parent's share
    parents: tuple[Parent, Parent]
    license: License
    sha256: str  # of the weights that it describes


class Origin(Record):
    """Where a model's files are: in `repo`, at `url`, or `local`."""

    id: str  # a tag, a repo's id or a folder's last name
    is_tag: bool = False
    repo: str | None = None
    revision: str | None = None
    url: str | None = None
    local: ModelFiles | None = None
    beside: dict[str, File] = Field(
        default_factory=dict
    )  # a local model's card and labels, which are no part of the model
    license: str | None = None  # as timm's registry has it
    checkpoint: str | None = None  # own weights until they are `local`: a path, a URL, or a file in `repo`
    kind: Literal["pytorch", "keras", "ncnn"] = "pytorch"
    given: tuple[InputFile, ...] = ()  # of the last two kinds
    training: Training | None = None
    blend: Blend | None = None
    curves: File | None = None
    adapted: bool = False  # its weights were changed for the release
    untrained: bool = False  # its head
    notes: tuple[str, ...] = ()  # what was assumed or changed
    suffix: str = ""

    @property
    def name(self) -> str:
        """Of the release."""
        return self.id.rpartition("/")[2] + self.suffix


class Source(Origin):
    """A source as the stages take it."""

    def for_key(self) -> dict[str, Any]:
        """Leave out what only the card says of a local source, so that renaming its file reruns no stage."""
        only_shown = {"id", "training", "curves", "notes"} if self.local else set()
        fields = {name: value for name, value in self if name not in only_shown}
        return fields | {"given": [file.sha256 for file in self.given]}


class ModelSource(Source, FormatChoice):
    library: Format
    resolution: Resolution
    blueprint: Blueprint
    labels: Labels

    @property
    def keeps_its_class(self) -> bool:
        """A Transformers model that stays one. `blueprint.model_args` is then its config."""
        return self.format == "transformers" and not self.family


class Fetched(Record):
    model: ModelFiles
    license: License


class NcnnSource(Source):
    format: Literal["ncnn"] = "ncnn"
    reason: str = "it is in that format already"
    report: NcnnReport
    names: tuple[str, ...]  # of its classes, where they were given
    shapes_given: bool


class Saved(Record):
    name: str
    step: int | None
    best_of: list[WeightsKind]  # the weights for which it is the best saved checkpoint


class Inspection(Record):
    kind: Literal["log", "checkpoint", "run", "keras", "ncnn"]
    path: Path
    log: Log | None = None
    checkpoint: CheckpointReport | None = None
    keras: KerasReport | None = None
    ncnn: NcnnReport | None = None
    checkpoints: list[Saved] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
