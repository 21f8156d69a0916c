"""The immutable records that stages take and return."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from pipeline import stamps

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PROCESSOR = "preprocessor_config.json"
CARD = "README.md"
PREDICTIONS = "predictions.csv"
CURVES = "curves.png"
PLOT = "accuracy.png"
MANIFEST = "release.json"
NCNN_PARAM = "model.param"
NCNN_BIN = "model.bin"
LABELS = "labels.txt"  # of an ncnn model

# Stored releases hold this note, by which `push` knows them.
PLACEHOLDERS = "No --labels were given, so the classes are only numbered: LABEL_0, LABEL_1 and so on."

CRASHED = "the files do not work"  # how the detail of a check that raised begins

LABEL_SETS = (
    "imagenet-1k",
    "imagenet-12k",
    "imagenet-21k-goog",
    "imagenet-21k-miil",
    "imagenet-22k",
    "imagenet-22k-ms",
)

Audience = Literal["private", "gated", "public"]
Format = Literal["transformers", "timm"]
ExportFormat = Literal["onnx", "ncnn"]
Resolution = Literal["train", "test"]
Kind = Literal["raw", "ema"]  # of weights
Unit = Literal["epoch", "iter"]
_Hex = Annotated[str, Field(pattern="^[0-9a-f]+$")]


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def listed_hashes(manifest: bytes) -> dict[str, str]:
    """The hash of each file that a `release.json` vouches for, itself included; none if it is not one of ours."""
    try:
        document = json.loads(manifest)
        if "hubship" not in document["versions"]:
            return {}
        hashes = {name: entry["sha256"] for name, entry in document["files"].items()}
    except ValueError, LookupError, TypeError, AttributeError:
        return {}
    return hashes | {MANIFEST: hashlib.sha256(manifest).hexdigest()}


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)  # a command uses few of them

    def for_key(self) -> dict[str, Any]:
        """Return the fields that a cached result may depend on."""
        return dict(self)


@dataclass(frozen=True)
class Whereabouts:
    """A name that, like a path, is no part of a cache key. A cached record that repeats it gets the current one."""

    name: str


class File(Record):
    """A file, with its hash at the time when it was recorded."""

    path: Path
    sha256: str
    size: int
    stamp: str  # while this is the same, the file need not be read again

    @classmethod
    def at(cls, path: Path) -> Self:
        stamp = stamps.of([path])
        return cls(path=path, sha256=sha256_of(path), size=path.stat().st_size, stamp=stamp)

    def is_unchanged(self) -> bool:
        if not self.path.is_file() or self.path.stat().st_size != self.size:
            return False
        return stamps.of([self.path]) == self.stamp or sha256_of(self.path) == self.sha256


class License(Record):
    id: str | None  # None where nobody states one
    name: str | None = None
    link: str | None = None
    source_states: str | None = None  # differs from `id` where the user gave that
    gated: bool = False
    terms: dict[str, Any] = {}  # the source's `extra_gated_*` metadata


class Model(Record):
    """A model on disk: a folder in Transformers' or timm's format, or weights for a name in timm's registry."""

    folder: Path
    files: dict[str, File]
    label_set: str | None = None  # where it is known from outside the folder
    timm_name: str | None = None
    resolution: Resolution = "train"  # which of timm's two to use

    @classmethod
    def of_tag(cls, name: str, resolution: Resolution = "train") -> Self:
        """Without its weights."""
        return cls(folder=Path(), files={}, timm_name=name, resolution=resolution)


class Training(Record):
    """Which of a run's weights are released."""

    checkpoint: str
    sha256: str
    size: int
    weights: Kind
    unit: Unit
    step: int | None
    metric: str | None  # this and `score`: as the run's log has them for these weights at this step
    score: float | None


class Given(Record):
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
    local: Model | None = None
    beside: dict[str, File] = {}  # a local model's card and labels, which are no part of the model
    license: str | None = None  # as timm's registry has it
    checkpoint: str | None = None  # own weights until they are `local`: a path, a URL, or a file in `repo`
    kind: Literal["pytorch", "keras", "ncnn"] = "pytorch"
    given: tuple[Given, ...] = ()  # of the last two kinds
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


class Described(Origin):
    """A source as the stages take it."""

    def for_key(self) -> dict[str, Any]:
        """Leave out what only the card says of a local source, so that renaming its file reruns no stage."""
        only_shown = {"id", "training", "curves", "notes"} if self.local else set()
        fields = {name: value for name, value in self if name not in only_shown}
        return fields | {"given": [file.sha256 for file in self.given]}


class Blueprint(Record):
    """All that timm needs to build a model, and its preprocessing."""

    architecture: str
    model_args: dict[str, Any] = {}
    pretrained_cfg: dict[str, Any]


class Labels(Record):
    outputs: int  # of the head; 0 for a backbone
    label_set: str | None = None
    names: tuple[str, ...] = ()  # where the classes are no label set's
    placeholders: bool = False  # `names` only number the classes of a classifier
    independent: bool = False  # several classes can hold at once

    @property
    def are_known(self) -> bool:
        return bool(self.label_set or self.names)


class Choice(Record):
    format: Format
    reason: str
    family: str | None = None  # whose key rules the release needs


class Source(Described, Choice):
    library: Format
    resolution: Resolution
    blueprint: Blueprint
    labels: Labels

    @property
    def keeps_its_class(self) -> bool:
        """A Transformers model that stays one. `blueprint.model_args` is then its config."""
        return self.format == "transformers" and not self.family


class Dataset(Record):
    """Labelled photos that are known to be reachable, in `path` or in `repo`."""

    kind: Literal["folder", "parquet", "webdataset", "samples"]
    name: str  # what a score on these photos is called
    option: str  # the `--dataset` value that selects them, without a local path
    files: tuple[str, ...]
    split: str | None = None
    note: str | None = None
    images: int | None = None  # this and `classes`: as far as known without reading the files
    classes: int | None = None
    label_set: str | None = None  # whose indices the labels are, where that is known
    class_names: tuple[str, ...] = ()  # by index, from the dataset's card
    imagenet_val: bool = False
    repo: str | None = None
    revision: str | None = None
    path: Path | None = None
    stamp: str | None = None  # changes whenever a local file does
    private_split: bool = False  # whether `split` is a name from the user's disk

    @property
    def published_split(self) -> str | None:
        return None if self.private_split else self.split


class Sample(Record):
    """The photos to score."""

    dataset: Dataset
    size: int
    seed: int
    available: int | None  # None where not all shards were read, and the dataset states no size
    class_names: tuple[str, ...]  # by index; empty where labels are names, or bare indices
    labels: tuple[int | str, ...]  # all that were seen, also outside the subset
    imagenet_val: bool
    photos: File
    contents: str | None = None  # a hash of the chosen photos, where they are local

    def for_key(self) -> dict[str, Any]:
        """Count the photos by their contents, whatever their folder is called and whenever they were written."""
        dataset = {name: value for name, value in self.dataset if name not in ("option", "files", "stamp")}
        return dict(self) | {"dataset": dataset | {"name": Whereabouts(self.dataset.name)}}


class Output(Record):
    folder: Path
    repo: str | None  # what the card's snippets load; None while that is unknown


class Destination(Record):
    repo: str
    unnamed: bool  # whether hubship worked the repo's name out, and the user did not give it
    public: bool | None  # None: a new repo is private, and an existing one may be either
    pr: bool
    tag: str | None
    replace: bool
    dry_run: bool
    author: str | None  # whose open pull request may be updated; None where that is unknown


class Fetched(Record):
    model: Model
    license: License


class Preprocessing(Record):
    channels: int
    mode: str  # timm's `crop_mode`
    resize: tuple[int, int]  # sizes are (height, width)
    crop: tuple[int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Configured(Record):
    config: File
    processor: File
    architecture: dict[str, Any]  # the family's part of the config
    title: str
    papers: tuple[str, ...]  # on arXiv
    limits: tuple[str, ...]
    preprocessing: Preprocessing
    at_test_resolution: Preprocessing | None  # where timm has another one for testing
    parameters: int
    multiply_adds: int | None  # None where the model does not run without weights


class Check(Record):
    name: str
    ok: bool
    detail: str
    max_diff: float | None = None  # the largest difference in what the check compares, where that is a number


class Verified(Record):
    device: str
    max_logit_diff: float | None  # None where the models could not be compared
    checks: tuple[Check, ...]


class ExportCheck(Record):
    """An export in its own runtime, against the verified model."""

    format: ExportFormat
    ok: bool
    runtime: str
    storage: str
    dataset: str | None  # None: the images are synthetic
    images: int
    max_diff: float
    tolerance: float
    changed: int | None  # top-1 answers; None without a head

    @property
    def detail(self) -> str:
        images = f"{self.images:,} {'photos' if self.dataset else 'synthetic images'}"
        changed = f"; {self.changed} top-1 answers changed" if self.changed is not None else ""
        error = f"{self.max_diff:.1e}, where {self.tolerance:.1e} is allowed"
        return f"{self.storage} in {self.runtime}, on {images}: the largest error is {error}{changed}"


class Exported(Record):
    checks: tuple[ExportCheck, ...]
    files: dict[str, File]  # by their place in the release


class Rechecks(Record):
    """How answers in half precision were made fp32's."""

    margin: float  # every call closer than this, in logits, was rerun in fp32
    rerun: int
    audited: int  # further photos, drawn from the rest
    changed: int  # answers that fp32 corrected
    fell_back: bool  # whether every photo was rerun in the end


class WeakClass(Record):
    name: str
    images: int
    top1_correct: int
    top1_interval: tuple[float, float]
    mistaken_for: str  # the most frequent wrong answer


class Score(Record):
    """An accuracy, in percent, the photos that it was measured on, and how."""

    dataset: str
    dataset_repo: str | None
    dataset_revision: str | None
    split: str | None
    imagenet_val: bool
    available: int | None
    images: int
    classes: int
    seed: int
    fingerprint: str
    top1_correct: int
    top5_correct: int
    top1: float
    top5: float
    top1_interval: tuple[float, float]
    top5_interval: tuple[float, float]
    worst_classes: tuple[WeakClass, ...]
    model_classes: int
    matched_by: Literal["synset", "name"]
    missing_classes: dict[str, str]  # synset to name, for photos that no output of the model stands for
    device: str
    precision: str
    forward: str  # see `inference.engines`
    pixels: Literal["direct", "processor"]
    rechecks: Rechecks | None


class Gate(Record):
    """A score against the known one."""

    expected: float
    ok: bool | None  # None where the photos are not ImageNet-val's
    detail: str


class Evaluated(Record):
    score: Score
    predictions: File


class Built(Record):
    """A finished release folder."""

    folder: Path
    hashes: dict[str, str]


class Published(Record):
    repo: str
    commit: str
    url: str
    private: bool
    changed: bool  # False where the repo already held this release
    pull_request: int | None = None
    tag: str | None = None


class Changes(Record):
    """What a push does to a repo's files, or would do."""

    repo: str
    added: tuple[str, ...]
    changed: tuple[str, ...]
    removed: tuple[str, ...]
    refusal: str | None = None  # in a dry run: why the push would be refused


class Delivery(Record):
    changes: Changes
    published: Published | None
