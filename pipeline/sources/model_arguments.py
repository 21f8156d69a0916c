"""Refuse a `--model-arg` that timm's constructor rejects or ignores."""

from collections.abc import Mapping
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.models import timm_model
from pipeline.models.records import Blueprint

_NOT_OF_THE_NETWORK = timm_model.LOADING_ARGUMENTS | {"device", "dtype", "features_only"}


def check(given: Mapping[str, Any], base: Blueprint) -> None:
    """Raise `InputError` unless each given argument, applied over those of `base`, has a say in the network."""
    if refused := sorted(_NOT_OF_THE_NETWORK & given.keys()):
        raise InputError(
            f"--model-arg {refused[0]} says how timm loads a model, and not what the network is.", "Leave it out."
        )
    if not given:
        return
    arguments, name = base.model_args | dict(given), base.architecture
    remedy = f"Give the arguments that training passed to `timm.create_model({name!r}, ...)`."
    try:
        model = _build(base, arguments)
    except Exception as error:  # A constructor rejects a value with any type of exception.
        machine_failures.raise_if_machine_failure(error)
        reason = str(error)[:200].rstrip(".?") or "it fails one of the constructor's assertions"
        raise InputError(f"timm's {name} rejects --model-arg {_spelt(given)}: {reason}.", remedy) from None
    for key, value in given.items():
        if value is None and key not in base.model_args:
            raise InputError(f"timm ignores --model-arg {key}=None.", "Leave it out, or give a value such as 0.")
        # A value that is the default changes nothing either, but then some other value does.
        if all(_is_same(model, base, arguments | {key: other}) for other in (None, not value, object())):
            raise InputError(f"timm's {name} ignores --model-arg {key}.", f"Check its spelling. {remedy}")
    if not _answers(model, base) and _answers(timm_model.build(base), base):
        raise InputError(f"With --model-arg {_spelt(given)}, {name} gives no row of outputs for a photo.", remedy)


def _build(base: Blueprint, arguments: dict[str, Any]) -> Any:
    return timm_model.build(base.model_copy(update={"model_args": arguments}))


def _is_same(model: Any, base: Blueprint, arguments: dict[str, Any]) -> bool:
    """Return whether these arguments build a network with the same layers and settings as the model."""
    try:
        return _outline(_build(base, arguments)) == _outline(model)
    except Exception as error:
        machine_failures.raise_if_machine_failure(error)
        return False


def _outline(model: Any) -> list[Any]:
    plain = (bool, int, float, str, tuple)
    settings = [
        (type(module), {key: value for key, value in vars(module).items() if isinstance(value, plain)})
        for module in model.modules()
    ]
    return [settings, {key: tensor.shape for key, tensor in model.state_dict().items()}]


def _answers(model: Any, base: Blueprint) -> bool:
    """Return whether the model gives one row of outputs for each photo."""
    channels, *sides = base.pretrained_cfg["input_size"]
    try:
        return bool(model(torch.empty(2, getattr(model, "in_chans", channels), *sides, device="meta")).ndim == 2)
    except Exception as error:  # Some models cannot run without weights at all.
        machine_failures.raise_if_machine_failure(error)
        return False


def _spelt(arguments: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in arguments.items())
