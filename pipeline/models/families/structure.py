"""Questions to a built timm model. An answer that Transformers cannot express raises, and says why."""

from collections.abc import Collection, Iterable
from typing import Any

from torch import nn

PLAIN = "Sequential ModuleList Identity Dropout DropPath Flatten Linear Conv2d"

_GELUS = {"GELU": "gelu", "GELUTanh": "gelu_pytorch_tanh", "QuickGELU": "quick_gelu"}
GELUS = " ".join(_GELUS)


class NotRepresentableError(Exception):
    """The other library cannot express this model exactly. The message says what stands in the way."""


def require(condition: object, obstacle: str) -> None:
    if not condition:
        raise NotRepresentableError(obstacle)


def uniform[T](what: str, values: Iterable[T]) -> T:
    """The one value of something that the config holds once for the whole model."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) != 1:
        raise NotRepresentableError(f"its {what} varies ({', '.join(map(str, distinct))}), and the config holds one")
    return distinct[0]


def each(model: Any, kind: type | tuple[type, ...]) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, kind)]


def epsilon(model: Any, kind: type | tuple[type, ...], fixed: float | None = None) -> float:
    """Of every such layer. `fixed` is the value that Transformers has built in."""
    found: float = uniform("epsilon", (layer.eps for layer in each(model, kind)))
    require(fixed in (None, found), f"its epsilon is {found}, which Transformers fixes at {fixed}")
    return found


def gelu(model: Any) -> str:
    """Transformers' name for the model's kind of GELU."""
    kinds = (
        "GELUTanh" if getattr(module, "approximate", None) == "tanh" else type(module).__name__
        for module in model.modules()
    )
    return _GELUS[uniform("activation", (kind for kind in kinds if kind in _GELUS))]


def act_layer(hidden_act: str) -> str:
    """timm's name for one of Transformers' activations."""
    return {"gelu_pytorch_tanh": "gelu_tanh"}.get(hidden_act, hidden_act)


def biased(model: Any, *, but: Collection[str] = ()) -> None:
    """`but` holds the last part of the names of the layers that may lack a bias."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.LayerNorm) and name.rpartition(".")[2] not in but:
            require(module.bias is not None, f"its {name} has no bias")


def convolution(what: str, layer: Any, kernel: int, stride: int = 1, padding: int | None = None) -> None:
    """By default with the padding that keeps the size."""
    wanted = (kernel, stride, kernel // 2 if padding is None else padding, 1)
    for setting, value in zip(("kernel_size", "stride", "padding", "dilation"), wanted, strict=True):
        found = getattr(layer, setting)
        require(found in (value, (value, value)), f"its {what} has {setting} {found}, where Transformers has {value}")


def average_pooling(pool: Any) -> None:
    kind = getattr(pool, "pool_type", pool)
    require(kind == "avg", f"it pools by {kind!r}, and Transformers always averages the last feature map")


def drop_path_rate(model: Any) -> float:
    return round(max(getattr(module, "drop_prob", 0.0) for module in model.modules()), 6)
