"""Evens out the channels of activations, which share one 8-bit range, without changing what the graph computes.

A channel is divided by a scale where it is made, and the weights that read it are multiplied by the same scale.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.targets.shared import graphs
from pipeline.targets.shared.quantising.calibration import STEPS, Channels
from pipeline.targets.shared.quantising.layers import Layer, is_link, values_of
from pipeline.targets.shared.quantising.rounding import LARGEST_INTEGER_WEIGHT, floored

_STRENGTHS = (0.25, 0.5, 0.75)  # how much of the activations' unevenness moves into the weights


def equalise(graph: Any, layers: list[Layer], inputs: dict[Layer, Channels]) -> None:
    """Even out the inputs of the layers, in place, and update `inputs` to match."""
    by_name = {layer.name: layer for layer in layers}
    for values in _linked_values(graph, layers):
        makers = [value.producer() for value in values if not (value.producer() and is_link(value.producer()))]
        readers = [node for value in values for node in value.consumers() if not is_link(node)]
        if any(value.is_graph_output() for value in values) or not all(makers):
            continue
        if all(node.op_type == "Conv" and node.name in by_name for node in makers + readers):
            making, reading = ([by_name[node.name] for node in nodes] for nodes in (makers, readers))
            _equalise_convolutions(graph, making, reading, inputs)
    named_values = values_of(graph)
    for name in dict.fromkeys(layer.input for layer in layers if not layer.is_convolution):
        reading = [layer for layer in layers if layer.input == name and not layer.is_convolution]
        _equalise_products(graph, named_values[name], reading, inputs)


def _linked_values(graph: Any, layers: list[Layer]) -> Iterator[list[Any]]:
    """Yield each set of values that links join to a convolution's input, and that must therefore share its scales."""
    values, seen = values_of(graph), set()
    for start in (values[layer.input] for layer in layers if layer.is_convolution):
        if start in seen:
            continue
        seen.add(start)
        group = [start]
        for value in group:  # It grows meanwhile.
            for node in filter(None, [value.producer(), *value.consumers()]):
                if is_link(node):
                    new = [other for other in dict.fromkeys([*node.inputs, *node.outputs]) if other not in seen]
                    seen.update(new)
                    group += new
        yield group


def _equalise_convolutions(
    graph: Any, making: list[Layer], reading: list[Layer], inputs: dict[Layer, Channels]
) -> None:
    """Even out the channels that some convolutions make and others read."""
    if len({len(layer.weights(graph)) for layer in making}) > 1:  # An addition broadcasts one channel to many.
        return
    scale = _best_scale(graph, reading, inputs)
    _scale_readers(graph, reading, inputs, scale)
    for layer in making:
        layer.set_weights(graph, layer.weights(graph) / scale[:, None, None])
        bias = graph.initializers[layer.bias]
        graphs.set_constant(bias, bias.const_value.numpy() / scale)


def _equalise_products(graph: Any, value: Any, reading: list[Layer], inputs: dict[Layer, Channels]) -> None:
    """Even out a value that a layer norm makes and only matrix products read."""
    norm, channels = value.producer(), len(inputs[reading[0]].peak)
    if not _is_affine_norm(norm, channels) or len(value.consumers()) > len(reading) or value.is_graph_output():
        return
    scale = _best_scale(graph, reading, inputs)
    _scale_readers(graph, reading, inputs, scale)
    for index, parameter in enumerate(norm.inputs[1:], start=1):
        divided = parameter.const_value.numpy() / scale
        norm.replace_input_with(index, graphs.add_constant(graph, f"{norm.name}/evened{index}", divided))


def _is_affine_norm(node: Any, channels: int) -> bool:
    """Return whether the node is a layer norm that ends with a constant weight for each channel."""
    if node is None or node.op_type != "LayerNormalization":
        return False
    return all(
        (array := graphs.constant(value)) is not None and array.shape == (channels,) for value in node.inputs[1:]
    )


def _scale_readers(graph: Any, reading: list[Layer], inputs: dict[Layer, Channels], scale: np.ndarray) -> None:
    """Multiply the weights that read each channel by its scale."""
    for layer in reading:
        weights = layer.weights(graph)
        layer.set_weights(graph, weights * layer.for_each_weight(scale, len(weights)))
        inputs[layer] = inputs[layer].divided_by(scale)


def _best_scale(graph: Any, reading: list[Layer], inputs: dict[Layer, Channels]) -> np.ndarray:
    """Return the scales that leave the readers with the least rounding error."""
    peaks = floored(np.max([inputs[layer].peak for layer in reading], axis=0))
    columns = []
    for layer in reading:
        sizes = np.abs(layer.weights(graph)).max(2)
        sizes /= floored(sizes.max(1, keepdims=True))
        columns.append(sizes.reshape(layer.groups, -1, sizes.shape[1]).max(1).ravel())
    weights = floored(np.max(columns, axis=0))
    scales = [np.ones_like(peaks), *(peaks**strength / weights ** (1 - strength) for strength in _STRENGTHS)]
    scales = [(scale / np.median(scale)).astype(np.float32) for scale in scales]
    errors = np.array([_rounding_errors(layer, layer.weights(graph), inputs[layer], scales) for layer in reading])
    errors += np.finfo(np.float32).smallest_normal
    return scales[int((errors / errors[:, :1]).mean(0).argmin())]


def _rounding_errors(layer: Layer, weights: np.ndarray, inputs: Channels, scales: list[np.ndarray]) -> list[float]:
    """Return for each scale a multiple of the squared error that rounding adds to the layer's output."""
    largest, squares = np.abs(weights).max(2, keepdims=True), np.square(weights).sum(2, keepdims=True)
    errors = []
    for scale in scales:
        scaled, factors = inputs.divided_by(scale), layer.for_each_weight(scale, len(weights))
        input_step = scaled.peak.max() * (2 if inputs.is_signed else 1) / STEPS
        weight_steps = (largest * factors).max(1, keepdims=True) / LARGEST_INTEGER_WEIGHT
        # The bias correction removes what the inputs' mean adds to the weights' error.
        variances = layer.for_each_weight(scaled.mean_square - scaled.mean**2, len(weights)).sum(1, keepdims=True)
        from_weights = weights.shape[2] * (weight_steps**2 * variances).sum()
        errors.append(float(input_step**2 * (squares * factors**2).sum() + from_weights))
    return errors
