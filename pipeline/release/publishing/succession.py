"""Compares a release with the earlier one that it would replace, and stops a push that would harm its consumers."""

import json
from collections.abc import Sequence
from typing import Any

from pipeline import tasks
from pipeline.core.errors import CheckError
from pipeline.core.filenames import PREDICTIONS, PROCESSOR
from pipeline.evaluation.comparison import tables, wording
from pipeline.evaluation.comparison.pairing import Pairing
from pipeline.evaluation.comparison.records import Paired
from pipeline.hub.destination import Head
from pipeline.release import manifest
from pipeline.release.publishing import interface
from pipeline.release.publishing.interface import Interface
from pipeline.release.publishing.versions import Version
from pipeline.release.records import Changes, Destination, Succession
from pipeline.release.stored import Release
from pipeline.tasks.base import Task

NO_SHARED_PHOTOS = "the two releases share no photos"
_PREPROCESSING = (
    "input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std",  # timm's names
    "size", "crop_size", "do_center_crop", "resample", "image_mean", "image_std",  # Transformers' names
)  # fmt: skip


class RegressionError(CheckError):
    """A push would make a repo worse for its consumers. `changes` is set once the release has been built."""

    changes: Changes | None = None


def of(release: Release, main: Head | None) -> Succession | None:
    """Return how the release differs from the one on the repo's main branch, or None if there is none."""
    if not (main and (earlier := Version.in_repo(main))):
        return None
    new = Version.of(release)
    comparison, note = _on_shared_photos(earlier, new)
    return Succession(
        commit=main.commit,
        comparison=comparison,
        note=note,
        breaking=tuple(interface.breaking_changes(interface.of_version(earlier), interface.of_version(new))),
        other=_other_changes(_facts(earlier), _facts(new)),
    )


def require_same_interface(target: Destination, main: Head, ours: Interface) -> None:
    """Raise if the task or the labels would change. `run` asks this before its long work."""
    if not _may_regress(target) and (earlier := Version.in_repo(main)):
        breaking = interface.breaking_changes(interface.of_version(earlier), ours)
        if breaking:
            raise _refusal(target, breaking, None)


def require_no_regression(target: Destination, changes: Changes) -> None:
    """Raise if the release is significantly worse than the earlier one, or changes its task or its labels."""
    if not (found := changes.succession) or _may_regress(target):
        return
    worse = found.comparison if found.comparison and found.comparison.verdict == "worse" else None
    if worse or found.breaking:
        error = _refusal(target, found.breaking, worse)
        error.changes = changes
        raise error


def _may_regress(target: Destination) -> bool:
    return target.pr or target.allow_regression


def _refusal(target: Destination, breaking: Sequence[str], worse: Paired | None) -> RegressionError:
    causes, advice = [], ""
    if worse:
        verdict = wording.verdict(worse, f"the one in {target.repo}", "The release")
        causes.append(f"{verdict}: {wording.difference(worse)}; {wording.photos(worse)}.")
        advice = f" To see those photos, run `compare {target.repo} FOLDER --dataset D --report report.html`."
    if breaking:
        causes.append(f"The release would break code that uses {target.repo}: {'; '.join(breaking)}.")
    remedy = "Propose it with --pr, push it anyway with --allow-regression, or choose another --repo."
    return RegressionError(" ".join(causes), remedy + advice)


def _on_shared_photos(earlier: Version, new: Version) -> tuple[Paired | None, str | None]:
    """Return the comparison, and a note on what it leaves out or on why there is none."""
    versions, kinds, rows = {"the earlier release": earlier, "the new release": new}, set(), []
    for name, version in versions.items():
        if not version.manifest:
            return None, f"the release.json of {name} cannot be read"
        if not version.manifest.evaluate:
            return None, f"{NO_SHARED_PHOTOS}, since {name} has no score"
        kinds.add(version.manifest.evaluate.task)
    if len(kinds) > 1 or not (task := tasks.known().get(kinds.pop())):
        return None, "the two releases were not scored for one known task"
    for name, version in versions.items():
        try:
            rows.append(_predictions(version, task))
        except ValueError as error:
            return None, f"the {PREDICTIONS} of {name} cannot be used: {wording.shortened(str(error))}"

    if not (shared := tables.shared(*rows)):
        return None, NO_SHARED_PHOTOS
    pairs = [pair for pair in shared if tables.have_same_class(*pair)]
    paired = Pairing(task, pairs, ({}, _class_names(new, rows[1]))).summary()
    if relabelled := len(shared) - len(pairs):
        return paired, f"{relabelled:,} of the {len(shared):,} shared photos have another class now, and are left out"
    return paired, None if paired else f"the {len(shared):,} shared photos are too few for a score"


def _predictions(version: Version, task: type[Task]) -> list[tables.Row]:
    """Return the rows of a release's table. Raise `ValueError` unless it is the one that was published."""
    content, listed = version.content(PREDICTIONS), version.manifest and version.manifest.files.get(PREDICTIONS)
    if not listed or manifest.sha256(content) != listed.sha256:
        raise ValueError("it was edited")
    return tables.read(content, task)


def _class_names(version: Version, rows: Sequence[tables.Row]) -> dict[int, str]:
    """Return the names of a release's classes. One output has two classes, which only its table names."""
    if version.names and len(version.names) > 1:
        return dict(enumerate(version.names))
    return {number: row.key for row in rows if not row.answer.neighbour for number in row.answer.truth}


def _facts(version: Version) -> dict[str, Any]:
    """Return what a reviewer wants to know of a release besides its labels and its answers, by name."""
    config, processor = version.config or {}, version.document(PROCESSOR) or {}
    facts = {"architecture": config.get("architecture") or config.get("model_type")}
    if found := version.manifest:
        facts |= {"source": found.source.name, "source's commit": found.source.revision, "format": found.format}
        facts |= {"licence": found.license.id, "exports": [one.format for one in found.export or ()] or None}
        if score := found.evaluate:
            facts["score"] = ", ".join(f"{name} {value:.1f}%" for name, value in score.metrics.items())
            facts["photos scored"] = f"{score.images:,} of {score.dataset}"
    steps = in_timm if isinstance(in_timm := processor.get("pretrained_cfg"), dict) else processor
    return facts | {f"preprocessing's {name}": steps.get(name) for name in _PREPROCESSING}


def _other_changes(before: dict[str, Any], after: dict[str, Any]) -> tuple[str, ...]:
    def shown(value: Any) -> str:
        return "none" if value is None else wording.shortened(value if isinstance(value, str) else json.dumps(value))

    changed = (name for name in after | before if before.get(name) != after.get(name))
    return tuple(f"{name}: from {shown(before.get(name))} to {shown(after.get(name))}" for name in changed)
