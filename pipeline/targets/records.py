"""The records of an export and its check."""

from pipeline.core.files import File
from pipeline.core.records import Record


class ExportCheck(Record):
    """An export in its own runtime, against the verified model."""

    format: str  # the target's name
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
    """One export."""

    check: ExportCheck
    files: dict[str, File]  # by their paths in the release


class Exports(Record):
    """Every export that was asked for, which may be none."""

    each: tuple[Exported, ...] = ()

    @property
    def checks(self) -> tuple[ExportCheck, ...]:
        """The result of each one's check."""
        return tuple(one.check for one in self.each)

    @property
    def files(self) -> dict[str, File]:
        """The files of them all, by their paths in the release."""
        return {name: file for one in self.each for name, file in one.files.items()}
