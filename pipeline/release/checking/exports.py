"""Check each export of a release by running it beside the weights."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import targets
from pipeline.core import extras, machine_failures, registry
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.progress import log
from pipeline.models.records import ModelFiles
from pipeline.recipe import Export
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ReleaseCheck
from pipeline.targets.base import Target

if TYPE_CHECKING:
    from pipeline.targets.shared.rerunning import Reference


def check(release: Published, steps: Cache) -> Iterator[ReleaseCheck]:
    """Yield a check for each export that `release.json` records, or whose files it lists without recording it."""
    known, recorded = registry.names("targets"), {export.format for export in release.manifest.export or ()}
    for name in sorted(recorded.difference(known)):
        yield ReleaseCheck(name=name[:40], ok=None, detail="this hubship does not know the format; upgrade it")
    own = {name: release.files[name] for name in (CONFIG, PROCESSOR, WEIGHTS) if name in release.files}
    model, settings = ModelFiles(folder=release.folder, files=own), _settings(release)

    @cache
    def reference() -> Reference:
        from pipeline.targets.shared.rerunning import Reference

        return Reference(model)

    def rerun(target: Target) -> ReleaseCheck:
        log.info("running the %s export ...", target.name)
        try:
            ok, detail = reference().compare(target, release.folder, target.storage(settings))
        except Exception as error:  # Files that crash here would crash for their users too.
            machine_failures.raise_if_machine_failure(error)
            ok, detail = False, f"it cannot be run beside the weights: {' '.join(str(error).split())[:300]}"
        return ReleaseCheck(name=target.name, ok=ok, detail=detail)

    for target in sorted(map(targets.named, known), key=lambda target: target.place):
        is_there = target.name in recorded or not release.files.keys().isdisjoint(target.files)
        if not (target.files and is_there):
            continue
        if obstacle := _obstacle(target, release):
            yield obstacle
            continue
        its_files = {name: file for name, file in release.files.items() if name.startswith(target.files)}
        key = [target.name, target.storage(settings), model, its_files]

        def build(work: Path, target: Target = target) -> ReleaseCheck:
            return rerun(target)

        found = steps.step("export rerun", key, ReleaseCheck, build)
        if not found.ok:  # That may yet be the machine's fault.
            steps.forget("export rerun", key)
        yield found


def _obstacle(target: Target, release: Published) -> ReleaseCheck | None:
    """Return the result for an export that cannot be run, or None if it can."""
    if absent := [name for name in (*target.files, CONFIG, WEIGHTS) if name not in release.files]:
        return ReleaseCheck(name=target.name, ok=False, detail=f"it cannot be run without {absent[0]}")
    try:
        extras.require("Running it", target.runtime, extra=target.extra)
    except InputError as error:
        return ReleaseCheck(name=target.name, ok=None, detail=f"{error.cause} {error.remedy}")
    return None


def _settings(release: Published) -> Export:
    """Return the recipe's settings for exports. They only choose among the storages that a target offers anyone."""
    try:
        return Export.model_validate({**release.manifest.recipe["export"], "formats": []}, extra="ignore")
    except LookupError, TypeError, ValueError:
        return Export.model_validate({})
