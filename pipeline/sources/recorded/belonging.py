"""Decide which of the settings files beside a checkpoint belong to it."""

from collections.abc import Mapping
from typing import Any

import timm

from pipeline.core.filenames import CONFIG
from pipeline.sources.recorded import arguments, names, swin_script
from pipeline.training import scripts
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.run_folder import Run, is_transformers


def settings_of(saved: Checkpoint, run: Run, arch: str | None = None) -> tuple[dict[str, Any], list[str]]:
    """Return the checkpoint's settings with those of the files that belong to it, and a note on each other file.

    `arch` is the architecture that the user says the checkpoint has.
    """
    of_the_data = saved.field("datamodule_hyper_parameters")
    own = (of_the_data if isinstance(of_the_data, dict) else {}) | saved.settings
    own = {key: value for key, value in own.items() if key != "arch" or value is not None}
    found, notes = dict(own), []
    for path, document in run.settings_by_file.items():
        # An accepted file speaks for the checkpoint, so that two files about different models are never mixed.
        is_its_config = path.name == CONFIG and is_transformers(path.with_name(saved.name))
        if is_its_config or not (doubt := _doubt(path.name, document, found, saved, arch)):
            found = document | found
        elif _model(document) or arguments.read(document).preprocessing:
            notes.append(f"{path.name} is not used, since {doubt}.")
    return found, notes


def _doubt(
    file: str, document: Mapping[str, Any], known: Mapping[str, Any], saved: Checkpoint, arch: str | None
) -> str | None:
    """Return why a file may be another model's, as a clause, or None if it is shown to be this checkpoint's."""
    theirs, ours = arguments.flattened(document), arguments.flattened(known)
    model, expected = _model(document), _model(known) or (names.architecture(arch) if arch else None)
    if model and expected and model != expected:
        return f"it describes {model}, and the checkpoint is a {expected}"
    # Lightning and timm save the same settings in the file and in the checkpoint.
    shared = [key for key in theirs.keys() & ours.keys() if _is_telling(theirs[key]) and _is_telling(ours[key])]
    stated, own = arguments.read(document).preprocessing, arguments.read(known).preprocessing
    if differing := sorted(key for key in stated.keys() & own.keys() if stated[key] != own[key]):
        return f"its {differing[0]} is not the checkpoint's"
    if len(shared) > 1 and all(theirs[key] == ours[key] for key in shared):
        return None
    classes = theirs.get("num_classes")
    lengths = {len(tensor) for state in saved.weights.values() for tensor in state.values() if tensor.ndim}
    if type(classes) is int and classes and lengths and classes not in lengths:
        return f"the checkpoint has no head of {classes} classes"
    if model and (expected or timm.is_model(model)):  # The tensors must then fit that model, or nothing is released.
        return None
    if file == "hparams.yaml" and saved.layout.name == "lightning" and all(theirs[key] == ours[key] for key in shared):
        return None
    return f"timm has no model {model!r}" if model else "nothing shows that it belongs to the checkpoint"


def _model(settings: Mapping[str, Any]) -> str | None:
    """Return the architecture that the settings name, as timm would."""
    reader = swin_script.read if scripts.identify(settings) == "swin" else arguments.read
    return names.architecture(name) if (name := reader(settings).architecture) else None


def _is_telling(value: object) -> bool:
    """Return whether a value survives both YAML and a pickle unchanged, and is more than a flag."""
    return type(value) in (str, int, float)
