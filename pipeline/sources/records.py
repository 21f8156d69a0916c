"""The records of a source: where it is, what was done to it, and what `inspect` finds in it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from pipeline.core.files import File, sha256_of
from pipeline.core.records import Record
from pipeline.formats.records import KerasReport, NcnnReport
from pipeline.hub.records import License
from pipeline.models.records import ModelFiles
from pipeline.training.records import CheckpointReport, Log, Training, WeightsKind

# Stored releases hold this note, and `push` knows them by it, so its words must not change.
PLACEHOLDERS = "No --labels were given, so the classes are only numbered: LABEL_0, LABEL_1 and so on."

type Hyperparameters = dict[str, str]  # each one's title and its value, as a card shows them

_Hex = Annotated[str, Field(pattern="^[0-9a-f]+$")]


class InputFile(Record):
    """A user's file that a release is made from."""

    name: str
    sha256: str
    size: int

    @classmethod
    def at(cls, path: Path) -> Self:
        """Hash the file, and return its record."""
        return cls(name=path.name, sha256=sha256_of(path), size=path.stat().st_size)


class Parent(Record):
    """One of the two models that a blend was made from."""

    name: str
    repo: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None
    revision: _Hex | None
    sha256: _Hex  # of its weights


class Blend(Record):
    """The origin of blended weights. Users store it in a file beside them."""

    alpha: float  # the first parent's share
    parents: tuple[Parent, Parent]
    license: License
    sha256: str  # of the weights that it describes


class Assumption(Record):
    """A setting that nothing on record states, and that hubship had to choose."""

    setting: str  # the recipe key that would state it
    value: Any
    evidence: str | None = None  # what backs it; without any, it stops a push

    @classmethod
    def of_preprocessing(cls, cfg: Mapping[str, Any], keys: Iterable[str]) -> tuple[Self, ...]:
        """Return an assumption without evidence for each of these entries of a `pretrained_cfg`."""
        values = {**cfg, "input_size": cfg["input_size"][-1]}
        return tuple(cls(setting=f"configure.{key}", value=values[key]) for key in keys)


class Imported(NamedTuple):
    """A model folder that was made from a checkpoint, and what its user should know of that."""

    model: ModelFiles
    notes: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    hyperparameters: Hyperparameters | None = None
    base_model: str | None = None


class Origin(Record):
    """Where a source's files are, which is in `repo`, at `url` or `local`, and what was done to them."""

    id: str  # a tag, a repo's id, or the last name of a path
    kind: str = "model"  # the name of its source kind
    is_tag: bool = False
    repo: str | None = None
    revision: str | None = None
    url: str | None = None
    local: ModelFiles | None = None
    address: str | None = None  # a path, a URL or a file in `repo`, until it has been imported as `local`
    beside: dict[str, File] = Field(default_factory=dict)  # a local model's card and labels
    license: str | None = None  # as timm's registry has it
    inputs: tuple[InputFile, ...] = ()  # the files that `local` was imported from, unless `training` names one
    training: Training | None = None
    logged: dict[str, float] = Field(default_factory=dict)  # each metric that the run's log gives these weights
    hyperparameters: Hyperparameters = Field(default_factory=dict)
    base_model: str | None = None  # the repo that an adapter was merged into
    from_folder: bool = False  # whether the user gave a folder of checkpoints, and not one file
    blend: Blend | None = None
    curves: File | None = None
    adapted: bool = False  # whether the weights were changed for the release
    untrained: bool = False  # whether the head is new
    notes: tuple[str, ...] = ()  # what was assumed or changed
    assumptions: tuple[Assumption, ...] = ()
    suffix: str = ""  # tells an adapted model's release from the original's

    @property
    def name(self) -> str:
        """The name of the release."""
        return self.id.rpartition("/")[2] + self.suffix


class Passage(Record):
    """A paragraph of a source's card and the list that follows it, as plain text."""

    text: str
    points: tuple[str, ...] = ()


class Credits(Record):
    """What a source's card says of where the model comes from. All of it is untrusted text."""

    papers: dict[str, str] = Field(default_factory=dict)  # each one's address and its title
    bibtex: dict[str, str] = Field(default_factory=dict)  # each entry, by its key in lower case
    facts: dict[str, str] = Field(default_factory=dict)  # such as "Training data", each with its value
    datasets: tuple[str, ...] = ()  # their ids on the Hub
    design: tuple[str, ...] = ()  # the features of the network
    training: tuple[Passage, ...] = ()


class Fetched(Record):
    """A source's files on this machine, and the licence and the credits that it states."""

    model: ModelFiles
    license: License
    credits: Credits = Field(default_factory=Credits)


class SavedCheckpoint(Record):
    """One checkpoint of a training run."""

    name: str
    step: int | None
    best_of: list[WeightsKind]  # the weights for which it is the best saved checkpoint


class Inspection(Record):
    """What `inspect` found. Only the fields that apply to its `kind` are set."""

    kind: str  # the name of a source kind, or "log"
    path: Path
    log: Log | None = None
    checkpoint: CheckpointReport | None = None
    keras: KerasReport | None = None
    ncnn: NcnnReport | None = None
    checkpoints: list[SavedCheckpoint] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
