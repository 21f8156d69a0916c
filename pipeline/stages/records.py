"""The result of a release."""

from pathlib import Path

from pydantic import Field

from pipeline.checks.records import Verified
from pipeline.core.errors import Failure
from pipeline.core.records import Record
from pipeline.evaluation.records import Gate, Score
from pipeline.release.records import Changes, Published
from pipeline.sources.records import Assumption, Blend
from pipeline.targets.records import ExportCheck, Way
from pipeline.training.records import Training


class ClassNames(Record):
    """The number of a model's classes and the names at both ends, by which a wrong reading of them shows."""

    count: int
    first: str
    last: str


class Result(Record):
    """What a release did. A field is None where its stage did not run."""

    ok: bool
    source: str
    revision: str | None = None
    format: str | None = None
    format_reason: str | None = None
    task: str | None = None
    training: Training | None = None
    blend: Blend | None = None
    notes: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    classes: ClassNames | None = None
    folder: Path | None = None
    verify: Verified | None = None
    export: tuple[ExportCheck, ...] | None = None
    ways: tuple[Way, ...] | None = None
    evaluate: Score | None = None
    smoke_test: bool = False
    gate: Gate | None = None
    publish: Published | None = None
    changes: Changes | None = None
    skipped: dict[str, str] = Field(default_factory=dict)  # stage to reason
    error: Failure | None = None
