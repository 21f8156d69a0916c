"""The records of an export and its check."""

from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.recipe.values import ExportFormat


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
