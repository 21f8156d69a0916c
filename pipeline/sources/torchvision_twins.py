"""Know which of torchvision's classifiers timm can build exactly, and give their tensors timm's names."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch.overrides import TorchFunctionMode

from pipeline.models import timm_model
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.training import fitting
from pipeline.training.checkpoint import Tensors

# This is the evaluation transform of torchvision's tutorials and training script: resize to 256, and crop to 224.
PREPROCESSING = {
    "input_size": [224, 224],
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
    "mean": list(timm.data.IMAGENET_DEFAULT_MEAN),
    "std": list(timm.data.IMAGENET_DEFAULT_STD),
}


class Twin(NamedTuple):
    """A twin is the timm model that computes the same outputs as one of torchvision's."""

    architecture: str
    bn_eps: float | None = None  # where torchvision's differs from timm's

    @property
    def model_args(self) -> dict[str, Any]:
        """The arguments that timm needs for it."""
        return {"bn_eps": self.bn_eps} if self.bn_eps else {}


# ResNets and DenseNets are not listed, because their names and their tensors' names are the same in timm.
TWINS = {
    "mobilenet_v2": Twin("mobilenetv2_100"),
    "mobilenet_v3_small": Twin("mobilenetv3_small_100", 1e-3),
    "mobilenet_v3_large": Twin("mobilenetv3_large_100", 1e-3),
    "mnasnet0_5": Twin("mnasnet_050"),
    "mnasnet0_75": Twin("mnasnet_075"),
    "mnasnet1_0": Twin("mnasnet_100"),
    **{f"efficientnet_b{n}": Twin(f"efficientnet_b{n}", 1e-3 if n >= 5 else None) for n in range(8)},
    **{f"efficientnet_v2_{size}": Twin(f"efficientnetv2_{size}", 1e-3) for size in "sml"},
    **{f"convnext_{size}": Twin(f"convnext_{size}") for size in ("tiny", "small", "base", "large")},
    **{f"swin_{size[0]}": Twin(f"swin_{size}_patch4_window7_224") for size in ("tiny", "small", "base")},
    **{f"vit_{size[0]}_{n}": Twin(f"vit_{size}_patch{n}_224") for size in ("base", "large") for n in (16, 32)},
    **{f"vgg{depth}{norm}": Twin(f"vgg{depth}{norm}") for depth in (11, 13, 16, 19) for norm in ("", "_bn")},
    "regnet_x_400mf": Twin("regnetx_004_tv"),
    "regnet_x_800mf": Twin("regnetx_008"),
    "regnet_x_1_6gf": Twin("regnetx_016"),
    "regnet_x_3_2gf": Twin("regnetx_032"),
    "regnet_x_8gf": Twin("regnetx_080"),
    "regnet_x_16gf": Twin("regnetx_160"),
    "regnet_x_32gf": Twin("regnetx_320"),
    "regnet_y_400mf": Twin("regnety_004"),
    "regnet_y_800mf": Twin("regnety_008_tv"),
    "regnet_y_1_6gf": Twin("regnety_016"),
    "regnet_y_3_2gf": Twin("regnety_032"),
    "regnet_y_8gf": Twin("regnety_080_tv"),
    "regnet_y_16gf": Twin("regnety_160"),
    "regnet_y_32gf": Twin("regnety_320"),
}


class _WithoutMemory(TorchFunctionMode):
    """This mode puts only layers' tensors on the meta device, since RegNet computes its widths with real ones."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}) | ({"device": "meta"} if func is torch.empty else {}))


def has(name: str) -> bool:
    """Return whether torchvision has a classifier of this name."""
    return name in torchvision.models.list_models(torchvision.models)


def name_for(architecture: str) -> str | None:
    """Return torchvision's name for a twin, given either library's."""
    return next((name for name, twin in TWINS.items() if architecture in (name, twin.architecture)), None)


def skeleton(name: str) -> Any:
    """Return torchvision's model without weights."""
    with torch.random.fork_rng(devices=[]), _WithoutMemory():
        model = torchvision.models.get_model(name)
    for module in model.modules():
        if hasattr(module, "relative_position_index"):  # torchvision saves this buffer, and timm computes it.
            del module.relative_position_index
    return model


def translated(tensors: Tensors, name: str) -> Tensors:
    """Return the tensors of torchvision's model under its twin's names, or raise `MisfitError`."""
    places, result = _places(name), {}
    for key, tensor in fitting.with_all_names(tensors, skeleton(name)).items():
        new_key, before, after = places[key]
        # timm has a few linear layers as convolutions, and its layer scales have one axis.
        result[new_key] = tensor.reshape(after) if tensor.shape == before else tensor
    return result


@cache
def _places(name: str) -> dict[str, tuple[str, torch.Size, torch.Size]]:
    """Return timm's name for each of torchvision's tensors, and its shape in torchvision and in timm.

    Tensors of one size come in the same order in both, except that torchvision's RegNet has its shortcuts first.
    """
    blueprint = blueprint_of_tag(TWINS[name].architecture)
    cfg = blueprint.pretrained_cfg | {"num_classes": 1000, "input_size": [3, 224, 224]}
    by_size: dict[int, deque[tuple[str, torch.Size]]] = defaultdict(deque)
    state = timm_model.build(blueprint.model_copy(update={"pretrained_cfg": cfg})).state_dict()
    for key, tensor in state.items():
        by_size[tensor.numel()].append((key, tensor.shape))
    model = skeleton(name)
    for module in model.modules():
        if isinstance(module, torchvision.models.regnet.ResBottleneckBlock) and (shortcut := module.proj):
            del module.proj
            module.proj = shortcut
    places = {}
    for key, tensor in model.state_dict().items():
        new_key, shape = by_size[tensor.numel()].popleft()
        places[key] = (new_key, tensor.shape, shape)
    return places
