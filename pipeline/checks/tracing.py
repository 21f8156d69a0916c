"""One forward pass of a model of either library, in any precision, with the features on its way."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from pipeline.models.families.family import Probe, Quirk
from pipeline.models.folders.base import output_of

OUTPUT = "output"
_LARGE = 16_000_000  # weights; such a layer can be most of its model, so it goes in pieces

type Features = dict[str, torch.Tensor]


class _Like(TorchFunctionMode):
    """Gives each operation the model's tensors in the type and on the device of `pixels`.

    The model stays as it is, and no more than one layer exists in fp64 at a time.
    """

    def __init__(self, model: Any, pixels: torch.Tensor, quirk: Quirk | None) -> None:
        super().__init__()
        named = dict(chain(model.named_parameters(), model.named_buffers()))
        self._own = {id(tensor): tensor for tensor in named.values()}
        if quirk:
            self._own |= {id(t): t * quirk.factor for name, t in named.items() if name.endswith(f".{quirk.buffer}")}
        self._dtype, self._device = pixels.dtype, pixels.device

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and len(args) == 3 and args[1].numel() > _LARGE:
            x, weight, bias = args
            pieces = [slice(at, at + 1024) for at in range(0, len(weight), 1024)]
            parts = (F.linear(x, weight[rows].to(x), None if bias is None else bias[rows].to(x)) for rows in pieces)
            return torch.cat(list(parts), -1)
        return func(*self._moved(args), **{key: self._moved(value) for key, value in (kwargs or {}).items()})

    def _moved(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._moved, value))
        if (tensor := self._own.get(id(value))) is None:
            return value
        return tensor.to(self._device, self._dtype if tensor.is_floating_point() else None)


def run(
    model: Any,
    pixels: torch.Tensor,
    places: Sequence[Probe] = (),
    see: Callable[[str, torch.Tensor], None] = lambda stage, features: None,
    quirk: Quirk | None = None,
) -> torch.Tensor:
    """The output for one image. `see` gets the features at each of `places` that the model has, and then `OUTPUT`.

    `quirk` applies to timm's models.
    """

    def hook(stage: str, module: Any, args: Any, output: Any) -> None:
        if isinstance(first := output[0] if isinstance(output, tuple | list) else output, torch.Tensor):
            see(stage, first.flatten())

    in_timm = hasattr(model, "pretrained_cfg")
    modules = dict((model if in_timm else model.base_model).named_modules())
    with ExitStack() as stack:
        for place in places:
            pattern = re.escape(place.timm) if in_timm else place.transformers
            for name in filter(re.compile(pattern).fullmatch, modules):
                stack.enter_context(modules[name].register_forward_hook(partial(hook, place.name)))
        with _Like(model, pixels, quirk if in_timm else None):
            output = output_of(model(pixels)).flatten()
    see(OUTPUT, output)
    return output.cpu()


def features(model: Any, places: Sequence[Probe], pixels: torch.Tensor, quirk: Quirk | None = None) -> Features:
    found: Features = {}
    # Copies, since the next layer may work in place.
    run(model, pixels, places, lambda stage, seen: found.update({stage: seen.to("cpu", copy=True)}), quirk)
    return found
