"""What the commands report, and the API returns."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.records import (
    Blend,
    Changes,
    Check,
    ExportCheck,
    Format,
    Gate,
    Parent,
    Published,
    Record,
    Score,
    Training,
    Verified,
)


class Blended(Record):
    """What `blend` wrote."""

    ok: bool
    out: Path
    alpha: float
    parents: tuple[Parent, Parent]
    files: list[Path]
    notes: list[str]


class Listed(Record):
    name: str
    format: Format
    reason: str


class AuditCheck(Check):
    effect: Literal["none", "harmless", "changes answers"]


class Changed(Record):
    """How a model's answers differ from its source's, each through its own preprocessing."""

    dataset: str
    images: int
    changed: int  # top-1 answers
    model_top1_correct: int
    source_top1_correct: int


class CacheSize(Record):
    ok: bool
    path: Path
    bytes: int
    freed: int


class Failure(Record):
    status: int
    cause: str
    remedy: str


class Evaluation(Score):
    """What `evaluate` found."""

    ok: bool
    model: str
    revision: str | None
    gate: Gate | None
    error: Failure | None = None


class Unscored(Record):
    """What the command prints where `evaluate` found no score."""

    ok: bool = False
    model: str
    error: Failure


class Audit(Record):
    """What `verify` found."""

    ok: bool
    model: str
    revision: str | None = None
    source: str
    source_revision: str | None = None
    checks: tuple[AuditCheck, ...] = ()
    max_logit_diff: float | None = None
    answers: Changed | None = None
    error: Failure | None = None


class Result(Record):
    """What a run did. A field is None where its stage did not run."""

    ok: bool
    source: str
    revision: str | None = None
    format: str | None = None
    format_reason: str | None = None
    training: Training | None = None
    blend: Blend | None = None
    notes: tuple[str, ...] = ()
    folder: Path | None = None
    verify: Verified | None = None
    export: tuple[ExportCheck, ...] | None = None
    evaluate: Score | None = None
    smoke_test: bool = False
    gate: Gate | None = None
    publish: Published | None = None
    changes: Changes | None = None
    skipped: dict[str, str] = Field(default_factory=dict)  # stage to reason
    error: Failure | None = None
