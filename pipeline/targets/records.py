"""Define the records of an export, its check, and the ways to run a model."""

from pathlib import Path

from pydantic import Field

from pipeline.core.files import File
from pipeline.core.records import Record


class ExportCheck(Record):
    """This record compares an export, run in its own runtime, with the verified model."""

    format: str  # the target's name
    ok: bool
    runtime: str
    storage: str
    dataset: str | None  # None if the images are synthetic
    images: int
    max_diff: float
    tolerance: float | None  # None if only its answers count
    changed: int | None  # the number of answers that differ, or None for an embedding
    file: str | None = None  # This and the next two are None only in a release from before they were recorded.
    bytes: int | None = None
    method: str | None = None
    metrics: dict[str, float] = Field(default_factory=dict)  # on the scored photos, if there are any
    drop: float | None = None  # the points that a lossy export loses or, without a score, is expected to lose
    max_drop: float | None = None
    latency_ms: float | None = None  # of one photo on this machine, so it is no part of a release

    @property
    def is_close(self) -> bool:
        """Whether its outputs are within the tolerance, if it has one."""
        return self.tolerance is None or self.max_diff <= self.tolerance

    @property
    def detail(self) -> str:
        """Return the result as one line of text."""
        images = f"{self.images:,} {'photos' if self.dataset else 'synthetic images'}"
        results = []
        if self.tolerance is not None:
            results.append(f"the largest error is {self.max_diff:.1e}, where {self.tolerance:.1e} is allowed")
        if self.changed is not None:
            results.append(f"{self.changed} answers changed")
        if self.drop is not None:
            loses = "loses" if self.metrics else "is expected to lose"
            results.append(f"it {loses} {max(0, self.drop):.2g} points, where {self.max_drop:g} is allowed")
        method = f" ({self.method})" if self.method and self.drop is not None else ""
        return f"{self.storage} in {self.runtime}{method}, on {images}: {'; '.join(results)}"


class Exported(Record):
    """This record holds one export's files and the result of its check."""

    check: ExportCheck
    folder: Path  # in which its runtime finds the files, as if it were the release's root
    files: dict[str, File]  # by their paths in the release


class Way(Record):
    """This record is a row of the table of the ways to run a model."""

    name: str  # a target's name, "transformers" or "timm"
    title: str
    file: str | None  # None for the source, which is not in the release
    bytes: int
    metrics: dict[str, float]  # This and the next two are about the scored photos, and are empty without any.
    images: int | None
    changed: int | None  # the answers that are not those of the release's own score
    latency_ms: float | None = None


class Exports(Record):
    """This record holds every export that was asked for, which may be none."""

    each: tuple[Exported, ...] = ()
    ways: tuple[Way, ...] = ()

    @property
    def checks(self) -> tuple[ExportCheck, ...]:
        """Return the result of each export's check."""
        return tuple(export.check for export in self.each)

    @property
    def files(self) -> dict[str, File]:
        """Return the files of all exports, by their paths in the release."""
        return {name: file for export in self.each for name, file in export.files.items()}
