"""Watch one forward pass of any model, to learn what it computes and which of its layers can be joined."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

# These hand a tensor's values to Python, which may then take another path for another photo.
_READING_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}


@dataclass(eq=False)
class Call:
    """This is one call of a torch function that returned tensors."""

    function: str
    owner: str  # the name of the innermost module that was running
    readers: list[Call] = field(default_factory=list)  # the calls that took its result


@dataclass
class Observation:
    """This holds what happened in a forward pass. The counts are of its convolutions and linear layers."""

    calls: list[Call] = field(default_factory=list)
    runs: Counter[str] = field(default_factory=Counter)  # how often each module ran
    products: Counter[str] = field(default_factory=Counter)  # the multiplications in each module
    activations: int = 0  # the number of values that were computed
    reads_values: bool = False

    def share_of_products(self, modules: Iterable[str]) -> float:
        """Return the share of all multiplications that these modules make."""
        return sum(self.products[name] for name in set(modules)) / max(1, self.products.total())

    def pairs(self, first: str, second: str) -> Iterator[tuple[str, str]]:
        """Yield the two modules wherever a result of the function `first` goes to `second` and nowhere else."""
        for call in self.calls:
            if call.function == first and [reader.function for reader in call.readers] == [second]:
                owners = call.owner, call.readers[0].owner
                if all(self.runs[owner] == 1 for owner in owners):
                    yield owners


def observe(module: nn.Module, pixels: torch.Tensor) -> tuple[Any, Observation]:
    """Run the module, and return its result with what it did. The module is left as it was."""
    names = {layer: name for name, layer in module.named_modules()}
    watcher = _Watcher()

    def enter(layer: nn.Module, inputs: object) -> None:
        watcher.running.append(names[layer])
        watcher.seen.runs[names[layer]] += 1

    def leave(*details: object) -> None:
        watcher.running.pop()

    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(enter))
            hooks.enter_context(layer.register_forward_hook(leave))
        with torch.no_grad(), watcher:
            return module(pixels), watcher.seen


class _Watcher(TorchFunctionMode):
    """This mode notes each call of a torch function, and the calls that made its arguments."""

    def __init__(self) -> None:
        self.seen, self.running = Observation(), [""]
        self._makers = WeakTensorKeyDictionary()  # weak, so that no feature map outlives its use

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        call = Call(getattr(func, "__name__", ""), self.running[-1])
        self.seen.reads_values |= call.function in _READING_VALUES
        if made := list(_tensors_in(result)):
            self.seen.calls.append(call)
            for tensor in _tensors_in([args, list((kwargs or {}).values())]):
                if tensor in self._makers:
                    self._makers[tensor].readers.append(call)
            self._makers.update((tensor, call) for tensor in made)
        if call.function in ("conv2d", "linear"):
            weight = args[1] if len(args) > 1 else kwargs["weight"]
            self.seen.products[call.owner] += result.numel() * weight.shape[1:].numel()
            self.seen.activations += result.numel()
        return result


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Yield the tensors in nested lists and tuples."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
