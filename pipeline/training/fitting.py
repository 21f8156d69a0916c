"""Map a checkpoint's tensors to a model's names. Either all of them fit unchanged, or none is used."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.training.checkpoint import Tensors

# Older code saved these buffers, which today's models compute themselves.
_DERIVED = re.compile(r"(relative_position_index|relative_coords_table|attn_mask|k_bias|attention_bias_idxs)$")
# Modules that a training wrapper holds beside the model.
_NOT_THE_MODEL = re.compile(r"(?i)[^.]*(loss|criterion|metric|accuracy)")


class MisfitError(Exception):
    """The tensors do not fit the model. The message is a clause, for use in a longer error."""


def rename_keys(tensors: Mapping[str, torch.Tensor], model: Any) -> Tensors:
    """Return the tensors under the model's names, without checking their shapes.

    This strips the attribute under which a wrapper held the model, and converts the original authors' names to timm's.
    """
    wanted = model.state_dict().keys()
    found = {key: t for key, t in tensors.items() if key in wanted or not _DERIVED.search(key)}
    while not found.keys() & wanted:
        inner = {key: t for key, t in found.items() if not _NOT_THE_MODEL.match(key)}
        prefixes = {key.partition(".")[0] for key in inner}
        if prefixes == {"backbone", "head"}:  # OpenMMLab's classifiers
            head = getattr(model, "pretrained_cfg", {}).get("classifier")
            found = {re.sub(r"^backbone\.", "", re.sub(r"^head\.fc(?=\.)", str(head), k)): t for k, t in inner.items()}
        elif len(prefixes) == 1 and all("." in key for key in inner):
            found = {key.partition(".")[2]: tensor for key, tensor in inner.items()}
        else:
            break
    return found if found.keys() <= wanted else _to_timm_names(found, model)


def fit_strictly(tensors: Mapping[str, torch.Tensor], model: Any) -> Tensors:
    """Return a state dict for `model.load_state_dict`, or raise `MisfitError` if any name or shape differs."""
    found, wanted = rename_keys(tensors, model), model.state_dict()
    # Checkpoints from before PyTorch 0.4.1 lack this counter, which does not affect the outputs.
    found = {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")} | found
    if missing := [key for key in wanted if key not in found]:
        raise MisfitError(f"it lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    if extra := [key for key in found if key not in wanted]:
        raise MisfitError(f"the model has no place for {len(extra)} of its tensors, such as {extra[0]}")
    for key, tensor in wanted.items():
        if found[key].shape != tensor.shape:
            raise MisfitError(f"its {key} is {tuple(found[key].shape)}, and the model's {tuple(tensor.shape)}")
    return found


def _to_timm_names(tensors: Tensors, model: Any) -> Tensors:
    """Convert the original authors' names with timm's checkpoint filter, if the architecture has one.

    The filter may only rename and reshape. If it resamples or drops a tensor, raise `MisfitError`.
    """
    translate = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    if not translate or not type(model).__module__.startswith("timm."):
        return tensors
    try:
        result: Tensors = translate(dict(tensors), model)
    except Exception as error:  # on another architecture's tensors, a filter fails in any way
        machine_failures.raise_if_machine_failure(error)
        return tensors
    # A tensor that was only renamed or reshaped still occupies the same memory.
    before, after = ({(t.data_ptr(), t.numel()): key for key, t in side.items()} for side in (tensors, result))
    if changed := [key for memory, key in before.items() if memory not in after]:
        raise MisfitError(f"its {changed[0]} fits only if it is resampled or left out")
    return result
