"""Map a checkpoint's tensors to a model's names. Either all of them fit unchanged, or none is used."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.training import heads
from pipeline.training.checkpoint import Tensors

# Older code saved these buffers, which today's models compute themselves.
_DERIVED = re.compile(r"(relative_position_index|relative_coords_table|attn_mask|k_bias|attention_bias_idxs)$")
# Modules that a training wrapper holds beside the model.
_NOT_THE_MODEL = re.compile(r"(?i)[^.]*(loss|criterion|metric|accuracy)")


class MisfitError(Exception):
    """The tensors do not fit the model. The message is a clause, for use in a longer error."""

    def __init__(self, clause: str, remedy: str | None = None) -> None:
        super().__init__(clause)
        self.remedy = remedy  # set where another architecture would not help


class ShapeError(MisfitError):
    """The tensors have the model's names, but one of them has another shape."""


def head_of(model: Any) -> str | None:
    """Return the name of the model's one classifier layer, if it is a model of timm or of torchvision."""
    if type(model).__module__.startswith("torchvision."):
        linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
        return linear[-1] if linear else None
    head = getattr(model, "pretrained_cfg", {}).get("classifier")
    return head if isinstance(head, str) else None


def rename_keys(tensors: Mapping[str, torch.Tensor], model: Any) -> Tensors:
    """Return the tensors under the model's names, without checking their shapes.

    This strips the attributes under which a wrapper held the model or its backbone, gives a linear head the name of
    the model's, and converts the original authors' names to timm's.
    """
    wanted, head = set(model.state_dict()), head_of(model)
    found = {key: t for key, t in tensors.items() if key in wanted or not _DERIVED.search(key)}
    while not found.keys() & wanted:
        inner = {key: t for key, t in found.items() if not _NOT_THE_MODEL.match(key)}
        if len({key.partition(".")[0] for key in inner}) != 1 or not all("." in key for key in inner):
            break
        found = {key.partition(".")[2]: tensor for key, tensor in inner.items()}
    if found.keys() <= wanted:
        return found
    if not head:
        return _to_timm_names(found, model)
    readings = list(heads.splits(found, model))
    if not any(wanted - _own(wanted, head) <= body.keys() for body, _ in readings):
        readings += _by_timms_filter(readings, model, wanted)
    body, others = max(readings, key=lambda reading: len(reading[0].keys() & wanted))
    others = {key: tensor for key, tensor in others.items() if not _NOT_THE_MODEL.match(key)}
    return _with_head(body, others, wanted, head)


def fit_strictly(tensors: Mapping[str, torch.Tensor], model: Any) -> Tensors:
    """Return a state dict for `model.load_state_dict`, or raise `MisfitError` if any name or shape differs."""
    found, wanted = with_all_names(tensors, model), model.state_dict()
    for key, tensor in wanted.items():
        if found[key].shape != tensor.shape:
            raise ShapeError(f"its {key} is {tuple(found[key].shape)}, and the model's {tuple(tensor.shape)}")
    return found


def with_all_names(tensors: Mapping[str, torch.Tensor], model: Any) -> Tensors:
    """Return the tensors under the model's names, or raise `MisfitError` if one is missing or left over."""
    found, wanted = rename_keys(tensors, model), model.state_dict()
    # Checkpoints from before PyTorch 0.4.1 lack this counter, which does not affect the outputs.
    found = {key: torch.tensor(0) for key in wanted if key.endswith("num_batches_tracked")} | found
    missing = [key for key in wanted if key not in found]
    extra = [key for key in found if key not in wanted]
    lacks = f"it lacks {len(missing)} of the model's tensors, such as {missing[0]}" if missing else ""
    no_place = f"the model has no place for {len(extra)} of its tensors, such as {extra[0]}" if extra else ""
    if missing or extra:
        raise MisfitError(", and ".join(filter(None, (lacks, no_place))))
    return found


def the_one_that_fits[T](choices: Mapping[str, Tensors], fit: Callable[[Tensors], T]) -> tuple[str, T]:
    """Return the name of the only choice for which `fit` raises no `MisfitError`, and what it returns for that."""
    fits, errors = {}, []
    for name, tensors in choices.items():
        try:
            fits[name] = fit(tensors)
        except MisfitError as error:
            errors.append(error)
    if len(fits) > 1:
        raise MisfitError(
            f"its entries {' and '.join(fits)} hold such a network each, and nothing says which is meant",
            "Save the one that you want in a file of its own.",
        )
    if not fits:
        raise next((error for error in errors if error.remedy), errors[0])
    return fits.popitem()


def _own(keys: Iterable[str], layer: str) -> set[str]:
    """Return the keys of this layer's own weight and bias."""
    return {key for key in keys if key.rpartition(".")[0] == layer}


def _by_timms_filter(
    readings: list[tuple[Tensors, Tensors]], model: Any, wanted: set[str]
) -> list[tuple[Tensors, Tensors]]:
    """Return the readings with timm's names in place of the original authors'."""
    translated = []
    for body, others in readings:
        try:
            translated.append((_to_timm_names(body, model), others))
        except MisfitError:
            if 2 * len(body.keys() & wanted) > len(
                wanted
            ):  # Otherwise the filter only met names that it does not know.
                raise
    return translated


def _with_head(body: Tensors, others: Tensors, wanted: set[str], head: str) -> Tensors:
    """Return the backbone's tensors together with the rest, which gets the name `head` if it is one linear layer."""
    places = wanted - _own(wanted, head)
    backbone = {key: tensor for key, tensor in body.items() if key in places}
    rest = {key: tensor for key, tensor in body.items() if key not in places}
    # A wrapper's own tensor must not pass for the backbone's of the same name.
    rest |= {f"outer {key}" if key in body or key in places else key: t for key, t in others.items()}
    if linear := heads.as_linear(rest, head):
        return backbone | linear
    if all(key in backbone or key.endswith("num_batches_tracked") for key in places):
        _refuse_hidden_layers(rest, {key.partition(".")[0] for key in places} - {head.partition(".")[0]})
    return backbone | rest


def _refuse_hidden_layers(rest: Tensors, stages: set[str]) -> None:
    """Raise `MisfitError` if what is left beside a whole backbone is a head of several layers.

    Tensors within one of the backbone's `stages` are not that, but the further blocks of a deeper network.
    """
    layers = [key.removesuffix(".weight") for key in rest if key.endswith(".weight")]
    if len(layers) < 2 or max(t.ndim for t in rest.values()) != 2 or stages & {key.partition(".")[0] for key in rest}:
        return
    remedy = "timm cannot build such a head. Train one linear layer on this backbone, and release that."
    if original := next((name for name in layers if rest[f"{name}.weight"].shape[:1] == (1000,)), None):
        remedy += f" If {original} is ImageNet's head and your model never calls it, save the weights without it."
    raise MisfitError(
        f"its head has hidden layers or several outputs ({', '.join(layers[:6])}), and timm's is one linear layer",
        remedy,
    )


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
