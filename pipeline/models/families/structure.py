"""Read settings from a built timm model, and check that Transformers can express them.

A check that fails raises a `NotRepresentableError` that says why.
"""

from collections.abc import Collection, Iterable
from typing import Any

from torch import nn

# The layer classes that every family allows.
PLAIN = "Sequential ModuleList Identity Dropout DropPath Flatten Linear Conv2d"

# Transformers' name for each of timm's GELU classes.
_GELUS = {"GELU": "gelu", "GELUTanh": "gelu_pytorch_tanh", "QuickGELU": "quick_gelu"}
GELUS = " ".join(_GELUS)


class NotRepresentableError(Exception):
    """The other library cannot express this model exactly. The message says what stands in the way."""


def require(condition: object, obstacle: str) -> None:
    """Raise `NotRepresentableError` with `obstacle` as its message, unless the condition holds."""
    if not condition:
        raise NotRepresentableError(obstacle)


def uniform[T](what: str, values: Iterable[T]) -> T:
    """Return the value that all `values` share, for a setting that the config holds once for the whole model.

    If they differ, raise a `NotRepresentableError` that calls the setting `what`.
    """
    distinct = list(dict.fromkeys(values))
    if len(distinct) != 1:
        raise NotRepresentableError(f"its {what} varies ({', '.join(map(str, distinct))}), and the config holds one")
    return distinct[0]


def modules_of(model: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Return the model's modules that are instances of `kind`."""
    return [module for module in model.modules() if isinstance(module, kind)]


def epsilon(model: Any, kind: type | tuple[type, ...], fixed: float | None = None) -> float:
    """Return the epsilon that all layers of this kind share. It must equal `fixed` if Transformers hard-codes one."""
    found: float = uniform("epsilon", (layer.eps for layer in modules_of(model, kind)))
    require(fixed in (None, found), f"its epsilon is {found}, which Transformers fixes at {fixed}")
    return found


def gelu(model: Any) -> str:
    """Return Transformers' name for the kind of GELU that the whole model uses."""
    kinds = (
        "GELUTanh" if getattr(module, "approximate", None) == "tanh" else type(module).__name__
        for module in model.modules()
    )
    return _GELUS[uniform("activation", (kind for kind in kinds if kind in _GELUS))]


def act_layer(hidden_act: str) -> str:
    """Return timm's name for one of Transformers' activations."""
    return {"gelu_pytorch_tanh": "gelu_tanh"}.get(hidden_act, hidden_act)


def require_biases(model: Any, *, exempt: Collection[str] = ()) -> None:
    """Require a bias in every linear layer, convolution and layer norm.

    A layer is exempt if its name, or the last part of its name, is in `exempt`.
    """
    for name, module in model.named_modules():
        is_exempt = name in exempt or name.rpartition(".")[2] in exempt
        if isinstance(module, nn.Linear | nn.Conv2d | nn.LayerNorm) and not is_exempt:
            require(module.bias is not None, f"its {name} has no bias")


def require_convolution(what: str, layer: Any, kernel: int, stride: int = 1, padding: int | None = None) -> None:
    """Require a convolution to have this kernel, stride and padding, and no dilation.

    The default padding is half the kernel, which keeps the size at a stride of 1.
    """
    wanted = (kernel, stride, kernel // 2 if padding is None else padding, 1)
    for setting, value in zip(("kernel_size", "stride", "padding", "dilation"), wanted, strict=True):
        found = getattr(layer, setting)
        require(found in (value, (value, value)), f"its {what} has {setting} {found}, where Transformers has {value}")


def require_average_pooling(pool: Any) -> None:
    """Require global average pooling. `pool` is timm's pooling layer, or the name of its type."""
    kind = getattr(pool, "pool_type", pool)
    require(kind == "avg", f"it pools by {kind!r}, and Transformers always averages the last feature map")


def drop_path_rate(model: Any) -> float:
    """Return the model's rate of stochastic depth, which is the highest rate of any block."""
    return round(max(getattr(module, "drop_prob", 0.0) for module in model.modules()), 6)
