"""Define the records of an export and its check."""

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
    tolerance: float
    changed: int | None  # the number of answers that differ, or None for an embedding

    @property
    def detail(self) -> str:
        """Return the result as one line of text."""
        images = f"{self.images:,} {'photos' if self.dataset else 'synthetic images'}"
        changed = f"; {self.changed} answers changed" if self.changed is not None else ""
        error = f"{self.max_diff:.1e}, where {self.tolerance:.1e} is allowed"
        return f"{self.storage} in {self.runtime}, on {images}: the largest error is {error}{changed}"


class Exported(Record):
    """This record holds one export's files and the result of its check."""

    check: ExportCheck
    files: dict[str, File]  # by their paths in the release


class Exports(Record):
    """This record holds every export that was asked for, which may be none."""

    each: tuple[Exported, ...] = ()

    @property
    def checks(self) -> tuple[ExportCheck, ...]:
        """Return the result of each export's check."""
        return tuple(export.check for export in self.each)

    @property
    def files(self) -> dict[str, File]:
        """Return the files of all exports, by their paths in the release."""
        return {name: file for export in self.each for name, file in export.files.items()}
