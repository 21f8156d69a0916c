"""Measures how much each layer disturbs the output when it alone runs in integers.

One graph serves for all layers: each has a switch that rounds its activations, and weights that a run may replace.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from onnxscript import ir

from pipeline.core.progress import counting
from pipeline.evaluation.inference import streams
from pipeline.targets.shared import graphs
from pipeline.targets.shared.quantising import rounding, running
from pipeline.targets.shared.quantising.calibration import STEPS, Range
from pipeline.targets.shared.quantising.layers import Layer, after_relu
from pipeline.targets.shared.quantising.network import Network

_SWITCH = "rounded_layer"


def measure(network: Network, photos: Sequence[np.ndarray], scratch: Path) -> dict[Layer, float]:
    """Return the squared error of the first output that each of the network's fastest layers causes."""
    layers = [layer for layer in network.inputs if layer in network.fastest]
    errors = {}
    with running.saved(_with_switches(network, layers), scratch) as file, counting("layers", len(layers)) as advance:
        opened = running.session(file, optimise=False)

        def outputs(index: int, parameters: dict[str, np.ndarray]) -> np.ndarray:
            others = {_SWITCH: np.array(index, np.int64), **parameters}
            return np.stack([running.run(opened, photo, others)[0] for photo in photos]).astype(np.float64)

        def rounded(layer: Layer) -> dict[str, np.ndarray]:
            graph = network.model.graph.clone()
            rounding.round_for_integers(graph, layer, network.inputs[layer])
            return {name: graph.initializers[name].const_value.numpy() for name in _parameters(layer)}

        trials = chain([(-1, {})], enumerate(map(rounded, layers)))
        results = streams.on_every_core(lambda trial: outputs(*trial), trials)
        exact = next(results)
        for layer, result in zip(layers, results, strict=True):
            errors[layer] = float(np.square(result - exact).mean())
            advance(1)
    return errors


def _parameters(layer: Layer) -> list[str]:
    """Return the names of the initializers that rounding changes."""
    return [layer.weight, layer.bias] if layer.bias else [layer.weight]


def _with_switches(network: Network, layers: list[Layer]) -> Any:
    """Return a copy of the model with an input that gives the index of the one layer whose activations are rounded."""
    model = network.model.clone()
    graph = model.graph
    nodes, switch = {node.name: node for node in graph}, ir.val(_SWITCH, ir.DataType.INT64, [])
    graph.inputs.append(switch)
    ends = {layer: after_relu(nodes[layer.name].outputs[0]) for layer in layers}
    for index, layer in enumerate(layers):
        node = nodes[layer.name]
        for name in _parameters(layer):  # An initializer that is also an input is only that input's default.
            value = graph.initializers[name]
            value.dtype, value.shape = ir.DataType.FLOAT, value.const_value.shape
            graph.inputs.append(value)
        number = graphs.add_constant(graph, f"{layer.name}/index", np.array(index, np.int64))
        chosen = graphs.named_node("Equal", [switch, number], f"{layer.name}/chosen")
        limits = network.ranges[layer.input] if layer.is_convolution else None
        before = _rounding_if(chosen, node.inputs[0], limits, f"{layer.name}/input")
        node.prepend([chosen, before])
        node.replace_input_with(0, before.outputs[0])
        if layer.is_convolution:  # A matrix product's output stays in float.
            uses = list(ends[layer].uses())
            after = _rounding_if(chosen, ends[layer], network.ranges[layer.output], f"{layer.name}/output")
            ends[layer].producer().append(after)
            for reader, position in uses:
                reader.replace_input_with(position, after.outputs[0])
    return model


def _rounding_if(condition: Any, value: Any, limits: Range | None, name: str) -> Any:
    """Return a node that rounds the value to 8 bits if the condition holds. Without limits, the range is dynamic."""
    if limits is None:
        nodes = [ir.node("DynamicQuantizeLinear", [value], outputs=[ir.val(f"{name}/{part}") for part in "qsz"])]
        quantised = list(nodes[0].outputs)
    else:
        step = max((limits[1] - limits[0]) / STEPS, float(np.finfo(np.float32).smallest_normal))
        graph = condition.inputs[0].graph
        scale = graphs.add_constant(graph, f"{name}/step", np.array(step, np.float32))
        zero = graphs.add_constant(graph, f"{name}/zero", np.array(round(-limits[0] / step), np.uint8))
        nodes = [graphs.named_node("QuantizeLinear", [value, scale, zero], f"{name}/q")]
        quantised = [nodes[0].outputs[0], scale, zero]
    nodes.append(graphs.named_node("DequantizeLinear", quantised, f"{name}/rounded"))
    unchanged = [graphs.named_node("Identity", [value], f"{name}/unchanged")]
    branches = {
        key: ir.Graph([], branch[-1].outputs, nodes=branch, name=f"{name}/{key}")
        for key, branch in (("then_branch", nodes), ("else_branch", unchanged))
    }
    return graphs.named_node("If", [condition.outputs[0]], f"{name}/switched", **branches)
