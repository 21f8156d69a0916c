"""Turns a checkpoint of Transformers' `Trainer` into a model folder."""

import shutil
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure
from pipeline.sources.records import Imported
from pipeline.training.run_folder import is_transformers


def takes(weights: Path) -> bool:
    """Return whether the file is the weights of such a checkpoint."""
    return is_transformers(weights)


def write(work: Path, weights: Path, run: Path, settings: Configure) -> Imported:
    """Copy a checkpoint of Transformers' `Trainer`, which is a Transformers model already, into `work`.

    The processor is often saved only when training ends, so it may have to come from the run's folder.
    """
    if not (processors := [path for path in (weights.with_name(PROCESSOR), run / PROCESSOR) if path.is_file()]):
        raise InputError(f"{run} has no {PROCESSOR}.", "Save the image processor used in training into that folder.")
    copies = [Path(shutil.copy(path, work)) for path in (weights.with_name(CONFIG), processors[0], weights)]
    return Imported(ModelFiles(folder=work, files={path.name: File.at(path) for path in copies}))
