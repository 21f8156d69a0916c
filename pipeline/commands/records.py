"""Define the records that the commands report and the API returns."""

from pathlib import Path
from typing import Literal

from pipeline.checks.records import AuditCheck
from pipeline.core.errors import Failure
from pipeline.core.records import Record
from pipeline.evaluation.records import Gate, Score
from pipeline.models.records import Format
from pipeline.release.checking.records import ClaimCheck, ReleaseCheck
from pipeline.sources.records import Parent
from pipeline.training.records import WeightsKind


class Blended(Record):
    """This record says what `blend` wrote."""

    ok: bool
    out: Path
    alpha: float
    parents: tuple[Parent, Parent]
    files: list[Path]
    notes: list[str]


class Listed(Record):
    """This record gives the format that one of timm's tags would be released in, and why."""

    name: str
    format: Format
    reason: str


class ChangedAnswers(Record):
    """This record compares a model's answers with its source's, each through its own preprocessing."""

    dataset: str
    images: int
    changed: int  # the number of photos whose answers differ
    model_metrics: dict[str, float]
    source_metrics: dict[str, float]
    model_top1_correct: int | None
    source_top1_correct: int | None


class Evaluation(Score):
    """This record holds the result of `evaluate`."""

    ok: bool
    model: str
    revision: str | None
    gate: Gate | None
    claim: ClaimCheck | None = None  # set for a release that claims a score on the same dataset
    error: Failure | None = None


class Unscored(Record):
    """This record is printed when `evaluate` fails before it has a score."""

    ok: bool = False
    model: str
    error: Failure


class Audit(Record):
    """This record holds the result of `verify`."""

    ok: bool
    model: str
    revision: str | None = None
    source: str | None = None
    source_revision: str | None = None
    checks: tuple[AuditCheck, ...] = ()  # those against the source
    max_logit_diff: float | None = None
    answers: ChangedAnswers | None = None
    another_model: bool = False  # whether the weights differ from the source's throughout
    possible_origins: tuple[str, ...] = ()  # the timm tags that such a model could be from
    release: tuple[ReleaseCheck, ...] = ()  # the checks against the model's own `release.json`
    claim: ClaimCheck | None = None
    not_shown: tuple[str, ...] = ()  # what those checks leave open
    error: Failure | None = None


class CollectedFile(Record):
    """This record describes one file that `collect` keeps."""

    name: str
    source: str
    role: str
    action: Literal["written", "replaced", "unchanged"] = "written"
    step: int | None = None
    weights: tuple[WeightsKind, ...] = ()
    metric: str | None = None
    score: float | None = None


class Collected(Record):
    """This record says what `collect` wrote, or in a dry run what it would write."""

    ok: bool
    source: str
    out: Path
    dry_run: bool
    files: list[CollectedFile]
    notes: list[str]
