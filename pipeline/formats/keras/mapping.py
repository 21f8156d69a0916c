"""Convert Keras' convolution, batch norm and dense layers to PyTorch's tensor names and order of axes."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.keras.file import BATCH_NORM, Layer

type Arrays = dict[str, NDArray[Any]]
Kind = Literal["convolution", "depthwise", "separable", "batch norm", "dense"]


def kind(layer: Layer) -> Kind | None:
    """Return what kind of layer this is, or None if it cannot be converted.

    The tensors decide, since a file of weights only may not name the classes, and a subclass can have any name.
    """
    roles = layer.weights.keys() - {"bias"}
    if {"moving_mean", "moving_variance"} <= layer.weights.keys() <= set(BATCH_NORM):
        return "batch norm"
    if roles == {"depthwise_kernel", "pointwise_kernel"}:
        return "separable"
    if roles == {"depthwise_kernel"} or (roles == {"kernel"} and "depthwise" in (layer.type or "").lower()):
        return "depthwise"
    if roles == {"kernel"} and not (layer.type or "").lower().startswith("einsum"):
        return "dense" if layer.weights["kernel"].ndim == 2 else "convolution"
    return None


def tensors(layer: Layer, prefix: str) -> Arrays:
    """Return the layer's entries in a PyTorch state dict, under `prefix`. There are none for an unknown kind.

    A separable convolution becomes two convolutions, `depthwise` and `pointwise`.
    """
    if not (layer_kind := kind(layer)):
        return {}
    weights = {role: np.asarray(dataset[()], np.float32) for role, dataset in layer.weights.items()}
    if layer_kind == "batch norm":
        mean = weights["moving_mean"]
        state: dict[str, NDArray[Any] | None] = {
            "weight": weights.get("gamma", np.ones_like(mean)),
            "bias": weights.get("beta", np.zeros_like(mean)),
            "running_mean": mean,
            "running_var": weights["moving_variance"],
            "num_batches_tracked": np.zeros((), np.int64),
        }
    elif layer_kind == "separable":
        state = {"depthwise.weight": _torch_depthwise(weights["depthwise_kernel"])}
        state |= {"pointwise.weight": _torch_kernel(weights["pointwise_kernel"]), "pointwise.bias": weights.get("bias")}
    else:
        bias = weights.pop("bias", None)
        (kernel,) = weights.values()
        state = {
            "weight": _torch_depthwise(kernel) if layer_kind == "depthwise" else _torch_kernel(kernel),
            "bias": bias,
        }
    return {f"{prefix}.{name}": array for name, array in state.items() if array is not None}


def by_keras_names(layers: Iterable[Layer]) -> Arrays:
    """Return a PyTorch state dict of all convertible layers, with the layers' Keras names as its prefixes."""
    return {key: t for layer in layers for key, t in tensors(layer, layer.name.replace("/", ".")).items()}


def _torch_kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    """Move the axes from (..., in, out) to (out, in, ...).

    The same move suits a transposed convolution, whose channel axes are swapped in both libraries.
    """
    return np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1)))


def _torch_depthwise(kernel: NDArray[Any]) -> NDArray[Any]:
    """Reshape a depthwise kernel from (..., channels, multiplier) to (channels * multiplier, 1, ...)."""
    return _torch_kernel(kernel.reshape(*kernel.shape[:-2], 1, -1))
