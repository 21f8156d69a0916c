"""Run one forward pass of a timm or Transformers model in any precision, and observe its intermediate features."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from pipeline.checks import depthwise
from pipeline.checks.memory import LittleMemory
from pipeline.models.families.family import Probe, Quirk
from pipeline.models.folders.base import output_of

OUTPUT = "output"
_LARGE_LAYER = 16_000_000  # weights; such a linear layer can be most of its model, so it is cast in pieces

type Features = dict[str, torch.Tensor]


class _CastToInput(TorchFunctionMode):
    """This mode casts the model's tensors to the dtype and device of `pixels` as each operation uses them.

    The model itself is unchanged, and no more than one layer exists in fp64 at a time.
    """

    def __init__(self, model: Any, pixels: torch.Tensor) -> None:
        super().__init__()
        self._tensors = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
        self._dtype, self._device = pixels.dtype, pixels.device

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Transformers' RMS norms ask for fp32 to get more than half precision. In fp64 that would only add noise.
        if func is torch.Tensor.to and len(args) == 2 and args[1] is torch.float32 and self._dtype is torch.float64:
            args = (args[0], torch.float64)
        if func is F.linear and len(args) == 3 and args[1].numel() > _LARGE_LAYER:
            x, weight, bias = args
            pieces = [slice(at, at + 1024) for at in range(0, len(weight), 1024)]
            parts = (F.linear(x, weight[rows].to(x), None if bias is None else bias[rows].to(x)) for rows in pieces)
            return torch.cat(list(parts), -1)
        if func is F.conv2d and not kwargs:
            func = depthwise.conv2d
        return func(*self._cast(args), **{key: self._cast(value) for key, value in (kwargs or {}).items()})

    def _cast(self, value: Any) -> Any:
        """Return the value with each of the model's own tensors in it cast. Other tensors stay as they are."""
        if type(value) in (list, tuple):
            return type(value)(map(self._cast, value))
        if (tensor := self._tensors.get(id(value))) is None:
            return value
        return tensor.to(self._device, self._dtype if tensor.is_floating_point() else None)


def forward(
    model: Any,
    pixels: torch.Tensor,
    points: Sequence[Probe] = (),
    on_features: Callable[[str, torch.Tensor], None] = lambda stage, features: None,
    quirk: Quirk | None = None,
) -> torch.Tensor:
    """Return the model's flattened output for one image, computed in the dtype and on the device of `pixels`.

    `on_features` is called with the name and the features of each of `points` that the model has, and then with
    `OUTPUT` and the output. `quirk` gives a timm model Transformers' constant, and is ignored for other models.
    """

    def hook(stage: str, module: Any, args: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, torch.Tensor):
            on_features(stage, first.flatten())

    in_timm = hasattr(model, "pretrained_cfg")
    modules = dict((model if in_timm else _backbone(model)).named_modules()) if points else {}
    with ExitStack() as stack:
        for point in points:
            pattern = re.escape(point.timm) if in_timm else point.transformers
            for name in filter(re.compile(pattern).fullmatch, modules):
                stack.enter_context(modules[name].register_forward_hook(partial(hook, point.name)))
        if quirk and in_timm:
            stack.enter_context(quirk.applied(model, pixels))
        with LittleMemory(), _CastToInput(model, pixels):
            output = output_of(model(pixels)).flatten()
    on_features(OUTPUT, output)
    return output.cpu()


def _backbone(model: Any) -> Any:
    """Return the part of a Transformers model that takes the pixels. DINOv3's `base_model` is only its blocks."""
    return model if hasattr(model, "embeddings") else model.base_model


def features(model: Any, points: Sequence[Probe], pixels: torch.Tensor, quirk: Quirk | None = None) -> Features:
    """Return the features at each of `points` that the model has, and its output under `OUTPUT`, all on the CPU."""
    by_stage: Features = {}
    # The tensors are copied, since the next layer may work in place.
    forward(model, pixels, points, lambda stage, tensor: by_stage.update({stage: tensor.to("cpu", copy=True)}), quirk)
    return by_stage
