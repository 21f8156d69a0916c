"""Keras' convolution, batch norm and dense layers under PyTorch's names, and in its order of axes."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.keras.file import BATCH_NORM, Layer

type Arrays = dict[str, NDArray[Any]]
Kind = Literal["convolution", "depthwise", "separable", "batch norm", "dense"]


def kind(layer: Layer) -> Kind | None:
    """By its tensors, since a file of weights only names no classes, and a subclass has any name."""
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
    """Empty for a layer of any other kind. A separable convolution becomes a `depthwise` and a `pointwise` one."""
    if not (which := kind(layer)):
        return {}
    own = {role: np.asarray(dataset[()], np.float32) for role, dataset in layer.weights.items()}
    if which == "batch norm":
        mean = own["moving_mean"]
        found: Arrays = {
            "weight": own.get("gamma", np.ones_like(mean)),
            "bias": own.get("beta", np.zeros_like(mean)),
            "running_mean": mean,
            "running_var": own["moving_variance"],
            "num_batches_tracked": np.zeros((), np.int64),
        }
        return {f"{prefix}.{name}": array for name, array in found.items()}
    biased: Arrays = {"bias": own.pop("bias")} if "bias" in own else {}
    if which == "separable":
        found = {"depthwise.weight": _per_channel(own["depthwise_kernel"])}
        found |= {"pointwise.weight": _kernel(own["pointwise_kernel"])}
        found |= {f"pointwise.{name}": array for name, array in biased.items()}
    else:
        found = {"weight": (_per_channel if which == "depthwise" else _kernel)(*own.values())} | biased
    return {f"{prefix}.{name}": array for name, array in found.items()}


def by_keras_names(layers: Iterable[Layer]) -> Arrays:
    return {key: t for layer in layers for key, t in tensors(layer, layer.name.replace("/", ".")).items()}


def _kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    """From (..., in, out) to (out, in, ...). The same move suits a transposed convolution in both libraries."""
    return np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1)))


def _per_channel(kernel: NDArray[Any]) -> NDArray[Any]:
    return _kernel(kernel.reshape(*kernel.shape[:-2], 1, -1))
