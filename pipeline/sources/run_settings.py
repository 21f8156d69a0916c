"""Read the settings of the run that trained a source, before its weights are chosen.

Most scripts save them only in their checkpoints. Opening one needs torch, so the answer is cached.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.core import stamps
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.core.records import Record
from pipeline.training.run_folder import SETTINGS, Run


class _Settings(Record):
    """A run's settings, as JSON."""

    text: str


def of(path: Path, arch: str | None, cache: Cache) -> dict[str, Any]:
    """Return the settings that say how the run of a checkpoint, or the run in a folder, numbered its classes."""
    run = Run.around(path)
    paths = run.checkpoints if path.is_dir() else [path]
    key = [stamps.of([*paths, *run.files(SETTINGS)]), arch]
    found = cache.step("run", key, _Settings, lambda _: _read(paths, run, arch))
    return dict(json.loads(found.text))


def _read(paths: list[Path], run: Run, arch: str | None) -> _Settings:
    """Return the settings of the first checkpoint that can be read, since those of one run share them."""
    from pipeline.sources import recorded
    from pipeline.training import checkpoint

    for path in paths:
        saved = None
        with suppress(InputError):  # The import reports a file that is damaged or half written.
            saved = checkpoint.read(path)
        if saved:
            with explained(f"The settings recorded with {saved.name} cannot be used", "Correct the run's config."):
                settings = recorded.for_class_folders(saved, run, arch)
                return _Settings(text=json.dumps(settings, skipkeys=True, default=lambda _: None))
    return _Settings(text="{}")
