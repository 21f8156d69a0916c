"""Build and load timm models, without spending time on random initial weights."""

from collections.abc import Callable, Iterable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from torch.overrides import TorchFunctionMode

from pipeline.core.errors import InputError
from pipeline.formats import legacy_checkpoint
from pipeline.models.families.family import Family
from pipeline.models.records import Blueprint

# These arguments of `create_model` say where weights come from, and nothing about the network.
LOADING_ARGUMENTS = frozenset(
    {"pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"}
)

_RANDOM_INITIALISERS = {"normal_", "uniform_", "kaiming_uniform_", "trunc_normal_"}


class _Uninitialised(TorchFunctionMode):
    """This mode fills tensors with NaN instead of random numbers, so that one left unloaded is noticed."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name.endswith("_") and not name.endswith("__"):
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta or name == "erfinv_":
                return tensor
            if name in _RANDOM_INITIALISERS:
                tensor.detach().fill_(torch.nan)
                return tensor
        return func(*args, **kwargs)


def build(blueprint: Blueprint, device: str = "meta") -> Any:
    """Return the model without trained weights. On the meta device, which is the default, it takes no memory."""
    with torch.random.fork_rng(devices=[]), torch.device(device), _Uninitialised():
        cfg = dict(blueprint.pretrained_cfg)
        return timm.create_model(blueprint.architecture, pretrained_cfg=cfg, **blueprint.model_args).eval()


def may_belong_to(architecture: str, families: Iterable[Family]) -> bool:
    """Return whether the architecture could be in one of the families, without building it.

    It cannot if timm defines it in a module that none of them names.
    """
    module = timm.models.model_entrypoint(architecture).__module__
    return not module.startswith("timm.") or any(
        defining_module(architecture) in family.timm_modules.split() for family in families
    )


def defining_module(architecture: str) -> str:
    """Return the last part of the name of the module that defines the architecture, such as `resnet`."""
    return str(timm.models.model_entrypoint(architecture).__module__.rpartition(".")[2])


def load(name: str, weights: Path) -> Any:
    """Return the model as timm's own loader builds it. This is the reference that a release must equal."""
    try:
        with legacy_checkpoint.repacked(weights) as readable:  # some tags' files date from before PyTorch 1.6
            return _load_pretrained(name, pretrained_cfg_overlay={"file": str(readable)})
    except (RuntimeError, ValueError, SafetensorError, UnpicklingError) as error:
        raise InputError(
            f"The source's weights do not load into {name}: {str(error)[:600]}",
            "Check --revision, and that HF_ENDPOINT serves timm's files.",
        ) from error


def load_folder(folder: Path) -> Any:
    """Return the model that timm loads from a folder in its own format."""
    return _load_pretrained(f"local-dir:{folder}")


def with_tensors(blueprint: Blueprint, tensors: Iterable[tuple[str, torch.Tensor]]) -> Any:
    """Return the model on the CPU with these tensors loaded, except for buffers that timm computes itself."""
    model = build(blueprint, "cpu")
    derived = dict(model.named_buffers()).keys() - model.state_dict().keys()
    model.load_state_dict({key: tensor for key, tensor in tensors if key not in derived})
    return model


def _load_pretrained(name: str, **settings: Any) -> Any:
    """Load a model with timm, and raise if any parameter was left unloaded or is NaN."""
    # A few models still draw random numbers in other ways, which must not disturb a calling program's generator.
    with torch.random.fork_rng(devices=[]), _Uninitialised():
        model = timm.create_model(name, pretrained=True, **settings).eval()
    for key, parameter in model.named_parameters():
        if parameter.detach().sum().isnan():  # timm loads some tags leniently
            raise RuntimeError(f"{key} is missing, or is not a number")
    return model
