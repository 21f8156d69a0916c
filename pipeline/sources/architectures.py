"""Search timm's and torchvision's architectures for those that a checkpoint's tensors fit."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import timm
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from pipeline.core import machine_failures
from pipeline.models import timm_model
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.sources import adapting, inferring, matching, torchvision_twins
from pipeline.training import mmpretrain_names
from pipeline.training.checkpoint import Tensors

_SPARE = 3  # The first convolution and up to two heads may have other sizes than the architecture's default.


class _RuledOutError(Exception):
    """A model under construction has layers that the tensors have no match for."""


def fitting(tensors: Tensors, seconds: float = math.inf) -> Iterator[str]:
    """Yield the values for --arch whose names and shapes fit the tensors, likeliest first.

    Those that need an inferred argument or size are yielded only if none fits as it is. `seconds` limits the
    processor's time, so that a busy machine finds the same.
    """
    deadline = time.thread_time() + seconds
    sizes = Counter(tensor.numel() for tensor in tensors.values() if tensor.ndim > 1)
    seen, is_found = set(), False
    for names in _candidates(tensors):
        altered = []
        for name in names:
            if time.thread_time() > deadline:
                break
            if not (found := _match(name, tensors, sizes)) or (label := found.twin or name) in seen:
                continue
            seen.add(label)
            if _is_as_registered(found):
                is_found = True
                yield label
            else:
                altered.append(label)
        if not is_found:
            yield from altered


def _candidates(tensors: Tensors) -> tuple[list[str], list[str]]:
    """Return the architectures whose first layer's name is among the tensors', and then the others.

    Within each list, those with more pretrained tags come first, since more people start from them.
    """
    keys = mmpretrain_names.translated(tensors)
    endings = {key.split(".", start)[-1] for key in keys for start in range(5)}
    tags = Counter(tag.partition(".")[0] for tag in timm.list_pretrained())
    likely: list[str] = []
    others = [twin.architecture for twin in torchvision_twins.TWINS.values()]
    for name in sorted(timm.list_models(), key=lambda name: (-tags[name], len(name))):
        if cfg := timm.get_pretrained_cfg(name):
            first = adapting.layers({"first_conv": cfg.first_conv}, "first_conv")[0]
            (likely if f"{first}.weight" in endings else others).append(name)
    if endings & {"features.0.0.weight", "conv_proj.weight", "trunk_output.block1.block1-0.proj.0.weight"}:
        likely = others[: len(torchvision_twins.TWINS)] + likely
    return list(dict.fromkeys(likely)), [name for name in dict.fromkeys(others) if name not in likely]


def _match(name: str, tensors: Tensors, sizes: Counter[int]) -> matching.Match | None:
    """Return how the tensors fit the architecture, or None."""
    try:
        base = blueprint_of_tag(name)
        if _has_layers_for(sizes, partial(timm_model.build, base)):
            return matching.match(tensors, base, {}, try_sizes=False)
    except Exception as error:  # Any other failure means that this architecture does not fit.
        machine_failures.raise_if_machine_failure(error)
    return None


def _has_layers_for(sizes: Counter[int], build: Callable[[], Any]) -> bool:
    """Return whether a model's matrices have these sizes. For speed, building stops as soon as too many do not."""
    left, thread, misses = sizes.copy(), threading.get_ident(), 0

    def count(module: torch.nn.Module, _: str, parameter: torch.Tensor) -> None:
        nonlocal misses
        if threading.get_ident() == thread and isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            if parameter.ndim > 1:
                left[parameter.numel()] -= 1
                misses += left[parameter.numel()] < 0
            if misses > _SPARE:
                raise _RuledOutError

    with register_module_parameter_registration_hook(count):
        try:
            model = build()
        except _RuledOutError:
            return False
    # A shallower network of the same width passes that test, but has far fewer values.
    values = sum(parameter.numel() for parameter in model.parameters() if parameter.ndim > 1)
    return bool(values >= 0.8 * sum(sorted(sizes.elements())[:-_SPARE]))


def _is_as_registered(found: matching.Match) -> bool:
    side = timm.get_pretrained_cfg(found.blueprint.architecture).input_size[-1]
    return all((inferred.setting, inferred.value) == (inferring.INPUT_SIZE, side) for inferred in found.inferred)
