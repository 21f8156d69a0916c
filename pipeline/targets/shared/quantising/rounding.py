"""Rounds a layer's weights, and corrects its bias for the mean error that this causes."""

from typing import Any

import numpy as np

from pipeline.targets.shared import graphs
from pipeline.targets.shared.quantising.calibration import Channels
from pipeline.targets.shared.quantising.layers import Layer

# Without VNNI, an x86 CPU adds two products of an activation and a weight in 16 bits. 2 * 255 * 64 still fits.
LARGEST_INTEGER_WEIGHT = 64
_LARGEST_STORED_WEIGHT = 127


def round_for_integers(graph: Any, layer: Layer, inputs: Channels) -> None:
    """Move the layer's weights, in place, to the values that ONNX Runtime's quantiser holds exactly."""
    weights = layer.weights(graph)
    steps = _steps(weights, LARGEST_INTEGER_WEIGHT)
    rounded = np.rint(weights / steps) * steps
    _correct_bias(graph, layer, weights - rounded, inputs)
    layer.set_weights(graph, rounded)


def store_in_8_bits(graph: Any, layer: Layer, inputs: Channels) -> None:
    """Store the weights of a layer that runs in float in 8 bits, in place.

    They are expanded on loading, so they can have a scale for each input as well as for each output.
    """
    weights = layer.weights(graph)
    columns = np.ones((1, 1, 1), np.float32)
    if layer.groups == 1:
        # An input gets finer steps if its values are large or its weights small.
        sizes = np.abs(weights / _steps(weights, 1)).max((0, 2))
        columns = np.sqrt(floored(sizes) / floored(np.sqrt(inputs.mean_square))).astype(np.float32)[None, :, None]
    rows = _steps(weights / columns, _LARGEST_STORED_WEIGHT)
    integers = np.rint(weights / columns / rows)
    _correct_bias(graph, layer, weights - integers * rows * columns, inputs)
    parts = (layer.in_graph_layout(graph, part) for part in (integers.astype(np.int8), rows, columns))
    graphs.store_as(graph.initializers[layer.weight], *parts)


def floored(sizes: np.ndarray) -> np.ndarray:
    """Return the channels' sizes with the smallest raised, since a channel that was quiet may not stay so."""
    floor = max(float(np.median(sizes)) / 4, float(sizes.max()) / 1000)
    return np.maximum(sizes, floor if floor > np.finfo(np.float32).smallest_normal else 1.0)


def _steps(weights: np.ndarray, largest: int) -> np.ndarray:
    """Return each output's step, such that its largest weight becomes `largest`."""
    steps: np.ndarray = np.abs(weights).max((1, 2), keepdims=True) / largest
    return np.maximum(steps, np.finfo(np.float32).smallest_normal)


def _correct_bias(graph: Any, layer: Layer, lost: np.ndarray, inputs: Channels) -> None:
    """Add to the bias what the `lost` part of the weights contributed on average."""
    if layer.bias:
        bias = graph.initializers[layer.bias]
        shift = (lost.sum(2, keepdims=True) * layer.for_each_weight(inputs.mean, len(lost))).sum((1, 2))
        graphs.set_constant(bias, bias.const_value.numpy() + shift)
