"""`inspect` and `curves`: what a log, a model file or a run holds. Only a checkpoint imports torch."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.formats import suffixes
from pipeline.sources.records import Inspection, Saved
from pipeline.training import run_folder
from pipeline.training.records import Log
from pipeline.training.run_folder import Run


def inspect(path: Path) -> Inspection:
    _require(path)
    if param := suffixes.param_of(path):
        from pipeline.formats.ncnn import model, report

        return Inspection(kind="ncnn", path=param, ncnn=report.describe(model.read(param)))
    if path.is_dir():
        return _run(Run(path))
    with path.open("rb") as stream:
        start = stream.read(9)
    if suffixes.is_keras(path.name) or start.startswith(b"\x89HDF"):
        return _keras(path)
    # A zip, a pickle, or safetensors, whose header's length has zeros that no text has.
    if run_folder.is_checkpoint(path.name) or start.startswith((b"PK", b"\x80")) or start.endswith(b"\0\0{"):
        from pipeline.training import checkpoint

        return Inspection(kind="checkpoint", path=path, checkpoint=checkpoint.read(path).report())
    return Inspection(kind="log", path=path, log=run_folder.log_at(path))


def logs(paths: Sequence[Path]) -> dict[str, Log]:
    """By the shortest end of each path that tells them all apart."""
    unique = list(dict.fromkeys(path.absolute() for path in map(_require, paths)))
    if not unique:
        raise InputError("No log was given.", "Give at least one.")
    depth = 1
    while len({path.parts[-depth:] for path in unique}) < len(unique):
        depth += 1
    same_file = len(unique) > 1 and len({path.name for path in unique}) == 1
    return {"/".join(path.parts[-depth : -1 if same_file else None]): run_folder.log_at(path) for path in unique}


def _keras(path: Path) -> Inspection:
    from pipeline.formats.keras import file, report

    with file.opened(path) as keras:
        return Inspection(kind="keras", path=path, keras=report.describe(keras))


def _run(run: Run) -> Inspection:
    if not (run.log or run.checkpoints):
        raise InputError(f"{run.folder} holds no log of a known dialect, and no checkpoint.", "Give a run's folder.")
    saved, notes, log = [], [], run.log
    if run.checkpoints:
        from pipeline.training.choice import Chooser

        chooser = Chooser(run, run.checkpoints)
        best = list(filter(None, (chooser.best("raw"), chooser.best("ema"))))
        notes, log = [note for pick in best for note in pick.notes], chooser.log
        for path, step in chooser.steps.items():
            best_of = [pick.weights for pick in best if pick.path == path]
            saved.append(Saved(name=path.relative_to(run.folder).as_posix(), step=step, best_of=best_of))
    return Inspection(kind="run", path=run.folder, log=log, checkpoints=saved, notes=notes)


def _require(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist.", "Check the path.")
    return path
