"""What the stages established about a release. Its card and its `release.json` are both written from this alone."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.checks.records import Verified
from pipeline.evaluation.photos import layout
from pipeline.evaluation.records import Gate, Sample, Score
from pipeline.hub.records import License
from pipeline.models.records import Configured, ModelFiles
from pipeline.recipe import Recipe
from pipeline.sources.records import Assumption, Credits
from pipeline.sources.source import Source
from pipeline.targets.records import ExportCheck, Way


@dataclass(frozen=True)
class Facts:
    """The facts of one release. A field is None or empty where its stage was skipped."""

    recipe: Recipe
    versions: dict[str, str]
    source: Source
    assumptions: tuple[Assumption, ...]  # the source's, with any evidence from the score
    fetched: ModelFiles
    license: License
    credits: Credits
    configured: Configured | None
    verified: Verified
    exports: tuple[ExportCheck, ...]
    ways: tuple[Way, ...]
    exported_files: tuple[str, ...]
    calibration: Sample | None
    sample: Sample | None
    score: Score | None
    gate: Gate | None

    @property
    def smoke_test(self) -> bool:
        """Whether the score rests on too few photos to be claimed."""
        return bool(self.score and self.recipe.evaluate.is_smoke_test(self.score.images))

    @property
    def claims_score(self) -> bool:
        """Whether there is a score, on enough photos that are no training photos."""
        return bool(self.score and not (self.smoke_test or self.score.training_photos))

    @property
    def labels_option(self) -> str | None:
        """What the release says of `--labels`: its last name, or within a local dataset no name that is private."""
        if not self.recipe.configure.labels:
            return None
        path, root = Path(self.recipe.configure.labels).expanduser(), self.sample.dataset.path if self.sample else None
        is_within = root and path.exists() and root.resolve() in path.resolve().parents
        if not (root and is_within and self.sample):
            return path.name
        below = path.resolve().relative_to(root.resolve())
        is_public = all(map(layout.is_usual_split, below.parts[:-1] if path.is_file() else below.parts))
        if is_public and self.sample.dataset.option == f"./{root.name}":  # The card's command names that folder too.
            return f"{root.name}/{below.as_posix()}"
        return path.name if is_public or layout.is_usual_split(path.name) else "labels"
