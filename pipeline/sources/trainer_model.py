"""Turns a checkpoint of Transformers' `Trainer` into a model folder."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.library_errors import explained
from pipeline.recipe import Configure
from pipeline.sources.records import Imported
from pipeline.training.run_folder import is_transformers

# A processor that has a tokenizer too saves its image processor within this file.
_COMBINED = "processor_config.json"
PROCESSOR_FILES = (PROCESSOR, _COMBINED)


def takes(weights: Path) -> bool:
    """Return whether the file is the weights of such a checkpoint."""
    return is_transformers(weights) or _wraps_timm(weights)


def saved_beside(folder: Path, *names: str) -> list[Path]:
    """Return the files of these names that belong to a checkpoint's folder, the nearest first.

    A script often saves the processor only when training ends, and then into the folder above `checkpoint-N`.
    """
    places = [folder, folder.parent] if re.fullmatch(r"checkpoint-[0-9]+", folder.name) else [folder]
    return [place / name for place in places for name in names if (place / name).is_file()]


def saved_processor(*folders: Path) -> dict[str, Any] | None:
    """Return the settings of the first image processor that was saved in these folders."""
    for path in (path for folder in folders for path in saved_beside(folder, *PROCESSOR_FILES)):
        with explained(f"{path} cannot be read", "Save the image processor again."):
            document = dict(json.loads(path.read_bytes()))
            if found := document.get("image_processor") if path.name == _COMBINED else document:
                return dict(found)
    return None


def write(work: Path, weights: Path, run: Path, settings: Configure) -> Imported:
    """Copy a checkpoint of Transformers' `Trainer`, which is a Transformers model already, into `work`."""
    from pipeline.models import folders, timm_writer
    from pipeline.sources import processors, wrapped_timm

    saved = saved_processor(weights.parent, run)
    with explained(f"The checkpoint in {weights.parent} cannot be read as a model"):
        if _wraps_timm(weights):
            return wrapped_timm.write(work, weights, saved, settings)
        for path in (weights.with_name(CONFIG), weights):
            shutil.copyfile(path, work / path.name)
        if saved:
            timm_writer.write_json(work / PROCESSOR, saved)
        folders.of(model := processors.files_in(work)).require_safe()
        imported = Imported(model) if saved else processors.assume(work, settings.preprocessing())
    if settings.arch or settings.model_args:
        unused = f"The checkpoint's {CONFIG} defines the network, so --arch and --model-arg were not used."
        return imported._replace(notes=(*imported.notes, unused))
    return imported


def _wraps_timm(weights: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        if weights.name in (WEIGHTS, "pytorch_model.bin"):
            return bool(json.loads(weights.with_name(CONFIG).read_bytes()).get("model_type") == "timm_wrapper")
    return False
