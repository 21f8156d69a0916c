"""Read what a training run's own files say about its model, its preprocessing and its classes.

Each training script has a module. It applies every setting that changes the network or the pixels, or else names it
in an `Obstacle`, because the checks cannot notice a setting that was never read.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pipeline.core.errors import InputError
from pipeline.recipe import Configure
from pipeline.sources.recorded import arguments, belonging, deit_scripts, openmmlab, swin_script, timm_script
from pipeline.sources.recorded import torchvision_script as torchvision
from pipeline.sources.recorded.records import Recorded
from pipeline.training import saved_classes, scripts
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.run_folder import Run

__all__ = ["Recorded", "for_class_folders", "of", "read"]

_READERS: dict[scripts.Script | None, Callable[[Mapping[str, Any]], Recorded]] = {
    "timm": timm_script.read,
    "torchvision": torchvision.read,
    "deit": deit_scripts.read_deit,
    "convnext": deit_scripts.read_convnext,
    "swin": swin_script.read,
    None: arguments.read,
}


def of(saved: Checkpoint, run: Run, settings: Configure | None = None) -> Recorded:
    """Return all that a checkpoint and the files of its run record.

    Raise `InputError` for a recorded setting that a release cannot follow, unless the recipe's `settings` replace it.
    """
    settings = settings or Configure()
    stated, notes = belonging.settings_of(saved, run, settings.arch)
    record = read(stated, saved.field("meta") or {})
    if scripts.identify(stated) == "timm" and settings.resolution == "test":
        record = timm_script.read(stated, use_test_size=True)._replace(
            class_names=record.class_names, independent=record.independent
        )
    for obstacle in (*record.obstacles, *timm_script.split_batch_norms(stated, saved)):
        if not obstacle.replaced_by or not settings.preprocessing().keys() >= set(obstacle.replaced_by):
            raise InputError(obstacle.cause, obstacle.remedy)
    return record._replace(class_names=_class_names(saved, record), notes=(*notes, *record.notes))


def read(settings: Mapping[str, Any], meta: Mapping[str, Any]) -> Recorded:
    """Return what a run records, with its obstacles listed and not raised.

    `settings` are a training script's arguments or Swin's config. `meta` is that entry of an OpenMMLab checkpoint.
    """
    record = _READERS[script := scripts.identify(settings)](settings)
    independent = arguments.independent(settings)
    # The known scripts train for one class per photo unless their arguments say otherwise.
    record = record._replace(independent=False if script and independent is None else independent)
    if config := meta.get("cfg") or meta.get("config"):
        record = record.updated(openmmlab.read(config))
    names = saved_classes.in_meta(meta) or saved_classes.find(arguments.flattened(settings), meta)
    return record._replace(class_names=tuple(names))


def for_class_folders(saved: Checkpoint, run: Run, arch: str | None) -> dict[str, Any]:
    """Return the settings from which `class_folders` tells how the run numbered its classes."""
    stated, meta = belonging.settings_of(saved, run, arch)[0], saved.field("meta") or {}
    others = {key: value for key, value in stated.items() if key not in saved_classes.KEYS}
    return others | {
        "class_names": _class_names(saved, read(stated, meta)),
        "ann_file": openmmlab.annotation_file(meta.get("cfg") or meta.get("config") or ""),
    }


def _class_names(saved: Checkpoint, record: Recorded) -> tuple[str, ...]:
    """Return the names among the checkpoint's own entries, or else those in its settings."""
    return tuple(saved_classes.find({key: saved.field(key) for key in saved_classes.KEYS})) or record.class_names
