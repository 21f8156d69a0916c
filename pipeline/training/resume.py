"""Loads a checkpoint into a caller's model, and gives what training needs to go on."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.core.errors import InputError
from pipeline.training import checkpoint, fitting
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.records import WeightsKind


class Resume(NamedTuple):
    """A field is None where the checkpoint does not hold it."""

    optimizer: dict[str, Any] | None  # for `load_state_dict`
    scaler: dict[str, Any] | None
    start_epoch: int | None  # counted from 0


def load(model: torch.nn.Module, path: Path, weights: WeightsKind) -> Resume:
    saved = checkpoint.read(path)
    while (inner := getattr(model, "_orig_mod", None) or _only_child(model)) is not None:
        model = inner
    try:
        model.load_state_dict(fitting.strictly(saved.tensors(weights), model))
    except fitting.MisfitError as error:
        raise InputError(f"{path.name} does not fit the model: {error}.", "The model is unchanged.") from None

    optimizer = saved.field("optimizer", "optimizer_state_dict") or next(
        iter(saved.field("optimizer_states") or ()), None
    )
    scaler = saved.field("amp_scaler", "scaler", "loss_scaler", "MixedPrecision", "MixedPrecisionPlugin")
    if isinstance(optimizer, dict) and "loss_scaler" in optimizer:  # mmengine's
        scaler = optimizer.pop("loss_scaler")
    return Resume(_copied(optimizer), scaler or None, _start_epoch(saved))


def _only_child(model: torch.nn.Module) -> torch.nn.Module | None:
    """What `DataParallel`, DDP or `AveragedModel` wraps."""
    return model.get_submodule("module") if list(dict(model.named_children())) == ["module"] else None


def _start_epoch(saved: Checkpoint) -> int | None:
    if loops := saved.field("loops"):  # Lightning's `epoch` is one higher once training has ended
        return int(loops["fit_loop"]["epoch_progress"]["total"]["started"])
    finished = saved.step("epoch")
    return finished + (saved.layout.name != "mmengine") if isinstance(finished, int) else None


def _copied(value: Any) -> Any:
    """Off the file, which training is about to overwrite."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return value.clone() if isinstance(value, torch.Tensor) else value
