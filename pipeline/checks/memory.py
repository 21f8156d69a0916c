"""Keep a forward pass with large feature maps or long attention in little memory, without changing its results."""

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

LARGE_MAP = 16_000_000  # bytes
LARGE_BIAS = 16_000_000  # values
_SMALL_TERMS = 16  # A sum is deferred only if it is this many times as large as its terms.
_LAYERS = (F.linear, F.conv2d, F.softmax, torch.Tensor.softmax)

# Only glibc keeps freed blocks of many megabytes, and only it has this function.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class _DeferredSum:
    """This is a sum of two small tensors that broadcast to a large one, such as an attention's positional bias."""

    def __init__(self, first: torch.Tensor, second: torch.Tensor) -> None:
        self._first, self._second = first.clone(), second.clone()  # The model may go on to change its own.
        self._whole: torch.Tensor | None = None

    def rows(self, rows: slice) -> torch.Tensor:
        """Return a part of the sum along its first axis."""
        return self._first[rows] + self._second[rows] if self._whole is None else self._whole[rows]

    def whole(self) -> torch.Tensor:
        """Return the whole sum. It is kept from then on, since an operation may change it in place."""
        self._whole = self.rows(slice(None)).contiguous()
        return self._whole


class LittleMemory(TorchFunctionMode):
    """This mode lowers the peak memory of the operations within it. PyTorch's own kernels still compute each value.

    - Freed memory goes back to the system before a layer reads a large feature map.
    - A placeholder stands for a large sum of small tensors until it is used. If it is the bias of an attention, both
      are computed a few heads at a time.
    """

    def __init__(self) -> None:
        super().__init__()
        self._deferred = WeakIdKeyDictionary()  # from each placeholder to its sum

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _malloc_trim and func in _LAYERS and args and args[0].is_cpu and args[0].nbytes > LARGE_MAP:
            _malloc_trim(0)
        if func is F.scaled_dot_product_attention and self._is_deferred(bias := kwargs.get("attn_mask")):
            if len(args) == 3 and len({(tensor.ndim, len(tensor)) for tensor in (*args, bias)}) == 1:
                return self._attention(*self._computed(args), **kwargs)
        elif func is torch.Tensor.reshape and self._is_deferred(args[0]):
            reshaped = func(*args, **kwargs)
            if reshaped.shape[:1] == args[0].shape[:1]:
                self._deferred[reshaped] = self._deferred[args[0]]
                return reshaped
        if self._deferred:
            args, kwargs = self._computed(args), {key: self._computed(value) for key, value in kwargs.items()}
        if func is torch.Tensor.add and len(args) == 2 and not kwargs and (shape := _large_broadcast(*args)):
            placeholder = args[0].new_full((), torch.nan).expand(shape)  # NaN shows one that is used by mistake.
            self._deferred[placeholder] = _DeferredSum(*args)
            return placeholder
        return func(*args, **kwargs)

    def _computed(self, value: Any) -> Any:
        """Return the value with each placeholder in it replaced by its sum."""
        if type(value) in (list, tuple):
            return type(value)(map(self._computed, value))
        return self._deferred[value].whole().view(value.shape) if self._is_deferred(value) else value

    def _attention(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, attn_mask: torch.Tensor, **settings: Any
    ) -> torch.Tensor:
        """Return `F.scaled_dot_product_attention` with a deferred bias, in pieces along the first axis."""
        bias, shape = self._deferred[attn_mask], attn_mask.shape[1:]
        count = max(1, LARGE_BIAS // shape.numel())
        pieces = (slice(start, start + count) for start in range(0, len(q), count))
        parts = (
            F.scaled_dot_product_attention(q[at], k[at], v[at], bias.rows(at).reshape(-1, *shape), **settings)
            for at in pieces
        )
        return torch.cat(list(parts))

    def _is_deferred(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value in self._deferred


def _large_broadcast(a: torch.Tensor, b: object) -> tuple[int, ...] | None:
    """Return the shape of the sum if it is far larger than its terms, and these have their first axis in common."""
    if not (isinstance(b, torch.Tensor) and a.is_floating_point() and a.ndim > 1):
        return None
    if (a.dtype, a.ndim, a.shape[:1]) != (b.dtype, b.ndim, b.shape[:1]):
        return None
    shape = tuple(map(max, a.shape, b.shape, strict=True))
    return shape if math.prod(shape) > max(LARGE_BIAS, _SMALL_TERMS * (a.numel() + b.numel())) else None
