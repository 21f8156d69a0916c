"""Tells whether a release keeps what its consumers' code relies on: the task, and the label of each output."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import tasks
from pipeline.core.cache import Cache
from pipeline.core.records import Record
from pipeline.evaluation.comparison.wording import shortened
from pipeline.models import config_names
from pipeline.release.publishing.versions import Version
from pipeline.tasks.base import Labels

if TYPE_CHECKING:
    from pipeline.sources.source import Source

_EXAMPLES = 3


class Interface(Record):
    """What a model's outputs mean. A field is None where that is unknown."""

    task: str | None
    names: tuple[str, ...] | None


def of_source(source: Source, cache: Cache) -> Interface:
    """Return the interface that a release of this source will have."""
    from pipeline.sources.source import ModelSource

    if not isinstance(source, ModelSource):
        return Interface(task=None, names=tuple(" ".join(name.splitlines()) for name in source.class_names()))

    def build(work: Path) -> Interface:
        from pipeline.models import labels  # It imports timm, which a cached run may not.

        return Interface(task=source.task_name, names=tuple(labels.names_of(source.labels)))

    return cache.step("interface", [source.labels], Interface, build)


def of_version(version: Version) -> Interface:
    """Return the interface of a finished release."""
    manifest, names = version.manifest, version.names
    task = manifest.task if manifest else None
    if manifest and not task and version.config is not None and names is not None:  # Early releases record no task.
        named = () if config_names.are_placeholders(names) else names
        task = tasks.of(Labels(outputs=len(names), names=named)).name
    return Interface(task=task, names=names)


def breaking_changes(earlier: Interface, new: Interface) -> list[str]:
    """Return a clause for each change that would break code that was written for the earlier release."""
    found = []
    if earlier.task and new.task and earlier.task != new.task:
        found.append(f"the task changes from {shortened(earlier.task)} to {new.task}")
    # Names for outputs that had none break nothing.
    if earlier.names and not config_names.are_placeholders(earlier.names) and new.names not in (None, earlier.names):
        found.append(_label_change(earlier.names, new.names or ()))
    return found


def _label_change(old: Sequence[str], new: Sequence[str]) -> str:
    removed, added = _missing_from(new, old), _missing_from(old, new)
    if not (removed or added) and len(old) == len(new):
        moved = [n for n, (before, after) in enumerate(zip(old, new, strict=True)) if before != after]
        example = f"output {moved[0]} was {_listed([old[moved[0]]])} and becomes {_listed([new[moved[0]]])}"
        return f"the order of the labels changes at {len(moved):,} outputs: {example}"
    parts = [
        f"{len(names):,} {verb} ({_listed(names)})" for verb, names in (("removed", removed), ("added", added)) if names
    ]
    return f"the labels change: {', '.join(parts) or f'{len(old):,} become {len(new):,}'}"


def _missing_from(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    present = set(names)
    return [name for name in wanted if name not in present]


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(shortened(name, 40)) for name in names[:_EXAMPLES])
    return f"{shown}, ..." if len(names) > _EXAMPLES else shown
