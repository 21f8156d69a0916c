"""Turn a checkpoint or a training run into a model folder that holds exactly the chosen weights."""

from collections.abc import Callable
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.filenames import CURVES
from pipeline.core.files import File
from pipeline.recipe import Configure, Recipe
from pipeline.sources import checkpoint_model, hyperparameters, trainer_model
from pipeline.sources.records import Imported, Origin
from pipeline.training import curves
from pipeline.training.choice import Chooser
from pipeline.training.records import Training
from pipeline.training.run_folder import Run


def import_checkpoint(
    work: Path,
    origin: Origin,
    path: Path,
    parent_run: Run | None,
    recipe: Recipe,
    write: Callable[[Path, Path, Path, Configure], Imported] | None = None,
) -> Origin:
    """Write the chosen weights and any training curves into `work`, and return the origin with both.

    `path` is a checkpoint or a run's folder, and `parent_run` is the run that it belongs to, if any. A kind with
    weights of its own sort gives a `write`, which is called as `trainer_model.write` is.
    """
    run = parent_run or Run(work)
    if not (paths := run.checkpoints if path.is_dir() else [path]):
        raise InputError(f"{path} holds no checkpoint.", "Give a run's folder with .pth, .ckpt or .safetensors files.")
    chooser = Chooser(run, paths, recipe.fetch.metric, single_file=not path.is_dir())
    pick = chooser.pick(recipe.fetch.weights)
    if write or trainer_model.takes(pick.path):
        imported = (write or trainer_model.write)(work, pick.path, run.folder, recipe.configure)
    else:
        imported = checkpoint_model.write(work, pick, run, recipe.configure)
    log = chooser.log
    # A file without a step cannot be placed in the log beside it.
    if log and (path.is_dir() or pick.step is not None) and (any(log.series.values()) or any(log.loss.values())):
        curves.write({origin.id: log}, work / CURVES, curves.View())
    file = File.at(pick.path)
    training = Training(
        checkpoint=pick.path.relative_to(path).as_posix() if path.is_dir() else path.name,
        sha256=file.sha256,
        size=file.size,
        weights=pick.weights,
        unit=chooser.unit,
        step=pick.step,
        metric=chooser.metric if pick.score is not None else None,
        score=pick.score,
    )
    series = log.series[pick.weights] if log else {}
    plot = File.at(work / CURVES) if (work / CURVES).exists() else None
    return origin.model_copy(
        update={
            "local": imported.model,
            "assumptions": imported.assumptions,
            "training": training,
            "logged": {name: value for name, pairs in series.items() for step, value in pairs if step == pick.step},
            "hyperparameters": imported.hyperparameters
            or hyperparameters.beside(pick.path, is_download=not parent_run),
            "base_model": imported.base_model,
            "from_folder": path.is_dir(),
            "curves": plot,
            "notes": (*pick.notes, *imported.notes),
        }
    )
