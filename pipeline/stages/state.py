"""What a stage is given: the plan of the release, and the outputs of the stages before it. None of it is mutable."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pipeline.core.cache import Cache, versions
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.evaluation.records import Sample
from pipeline.hub.records import Audience
from pipeline.models.records import ModelFiles
from pipeline.recipe import Recipe
from pipeline.release.publishing.access import Account
from pipeline.release.records import Destination
from pipeline.sources.records import Fetched
from pipeline.sources.source import ModelSource, Source


@dataclass(frozen=True)
class Plan:
    """All that `preflight` decided before the long work."""

    recipe: Recipe
    source: Source
    sample: Sample | None
    folder: Path
    repo: str | None  # the one that the card's snippets load; None while it is unknown
    destination: Destination | None
    audience: Audience  # who will see the release
    skipped: Mapping[str, str]  # the reason for each stage that does not run
    notes: tuple[str, ...]  # for the user, once the folder is written
    calibration: Sample | None = None  # the photos on which a smaller export is calibrated and chosen


@dataclass(frozen=True)
class State:
    """A release under way. Each stage has its own type of output, so `state[Verified]` is that of `verify`."""

    plan: Plan
    cache: Cache
    account: Account
    outputs: tuple[Record, ...] = ()
    versions: dict[str, str] = field(default_factory=versions)  # of the libraries that made the outputs

    def get[R: Record](self, kind: type[R]) -> R | None:
        """Return the output of this type, or None if its stage has not run."""
        return next((output for output in self.outputs if isinstance(output, kind)), None)

    def __getitem__[R: Record](self, kind: type[R]) -> R:
        if (output := self.get(kind)) is None:
            raise KeyError(kind)
        return output

    def adding(self, *outputs: Record) -> Self:
        """Return a new state that has these outputs too."""
        return replace(self, outputs=(*self.outputs, *outputs))

    @property
    def model_source(self) -> ModelSource:
        """The source, for the stages that only a model folder goes through."""
        assert isinstance(self.plan.source, ModelSource)
        return self.plan.source

    @property
    def released_model(self) -> ModelFiles:
        """The output of `convert`, or the fetched files of a source that is released as it is."""
        return self.get(ModelFiles) or self[Fetched].model


def cached[R: Record, *Inputs](
    cache: Cache, stage: str, returns: type[R], work: Callable[[Path, *Inputs], R], *inputs: *Inputs
) -> R:
    """Return `work(empty_folder, *inputs)`, from the cache if it holds that. The inputs are the cache key."""
    ran = False

    def build(folder: Path) -> R:
        nonlocal ran
        ran = True
        log.info("%s ...", stage)
        return work(folder, *inputs)

    output = cache.step(stage, inputs, returns, build)
    if not ran:
        log.info("%s: cached", stage)
    return output
