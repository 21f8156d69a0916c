"""Load a checkpoint into a caller's model, and return what training needs to continue."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.core.errors import InputError
from pipeline.training import checkpoint, fitting
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.records import WeightsKind


class Resume(NamedTuple):
    """This is the state that training resumes from. A field is None if the checkpoint does not hold it."""

    optimizer: dict[str, Any] | None  # for `load_state_dict`
    scaler: dict[str, Any] | None
    start_epoch: int | None  # counted from 0


def load(model: torch.nn.Module, path: Path, weights: WeightsKind) -> Resume:
    """Load the weights into `model` in place, and return the rest of the training state.

    Wrappers such as `torch.compile` and DDP are looked through. If the weights do not fit, the model stays unchanged.
    """
    saved = checkpoint.read(path)
    while (inner := getattr(model, "_orig_mod", None) or _wrapped_module(model)) is not None:
        model = inner
    try:
        # The caller may load the other entries, such as a head, into modules of their own.
        choices = saved.choices(weights) if not saved.layout.raw else {"": saved.tensors(weights)}
        model.load_state_dict(fitting.the_one_that_fits(choices, partial(fitting.fit_strictly, model=model))[1])
    except fitting.MisfitError as error:
        raise InputError(f"{path.name} does not fit the model: {error}.", "The model is unchanged.") from None

    lightning_optimizers = saved.field("optimizer_states") or ()
    optimizer = saved.field("optimizer", "optimizer_state_dict") or next(iter(lightning_optimizers), None)
    scaler = saved.field("amp_scaler", "scaler", "loss_scaler", "MixedPrecision", "MixedPrecisionPlugin")
    if isinstance(optimizer, dict) and "loss_scaler" in optimizer:  # mmengine saves the scaler inside the optimizer
        scaler = optimizer.pop("loss_scaler")
    # The tensors are memory-mapped from a file that training is about to overwrite, so they are copied.
    return Resume(deepcopy(optimizer), scaler or None, _start_epoch(saved))


def _wrapped_module(model: torch.nn.Module) -> torch.nn.Module | None:
    """Return the module inside a `DataParallel`, DDP or `AveragedModel`, or None if `model` is no such wrapper."""
    return model.get_submodule("module") if list(dict(model.named_children())) == ["module"] else None


def _start_epoch(saved: Checkpoint) -> int | None:
    """Return the next epoch to train, counted from 0."""
    if loops := saved.field("loops"):  # Lightning's `epoch` is one higher once training has ended
        return int(loops["fit_loop"]["epoch_progress"]["total"]["started"])
    finished = saved.step("epoch")
    if not isinstance(finished, int):
        return None
    return finished if saved.layout.name == "mmengine" else finished + 1  # mmengine counts epochs from 1
