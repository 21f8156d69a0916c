"""`inspect` and `curves`: read what a log, a model file or a run holds. Only a checkpoint imports torch."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.records import Inspection
from pipeline.training import run_folder
from pipeline.training.records import Log


def inspect(path: Path) -> Inspection:
    """Return what the path holds, as its source kind shows it."""
    return kinds.of(_existing(path)).inspect(path)


def logs(paths: Sequence[Path]) -> dict[str, Log]:
    """Return each path's log, under the shortest end of its path that tells them all apart."""
    unique = list(dict.fromkeys(path.absolute() for path in map(_existing, paths)))
    if not unique:
        raise InputError("No log was given.", "Give at least one.")
    depth = 1
    while len({path.parts[-depth:] for path in unique}) < len(unique):
        depth += 1
    same_file = len(unique) > 1 and len({path.name for path in unique}) == 1
    return {"/".join(path.parts[-depth : -1 if same_file else None]): run_folder.log_at(path) for path in unique}


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Check the path.")
    return path
