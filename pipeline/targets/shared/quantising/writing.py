"""Writes one int8 form of a network, with ONNX Runtime's quantisers."""

from collections.abc import Set
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization
from onnxscript import ir
from onnxscript.ir.passes import common as passes

from pipeline.targets.shared import graphs, half
from pipeline.targets.shared.quantising import rounding, running
from pipeline.targets.shared.quantising.layers import Layer
from pipeline.targets.shared.quantising.network import Network, static_nodes

# `reduce_range` holds the weights within `rounding.LARGEST_INTEGER_WEIGHT`.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
_PREPARED = {"onnx.quant.pre_process": "onnxruntime.quant"}  # Without this mark, the quantisers print advice.


def write(network: Network, integer: Set[Layer], in_8_bits: Set[Layer], file: Path) -> None:
    """Write a file in which the `integer` layers run in integers, and all others in float.

    Of those, the layers `in_8_bits` have their weights stored so, and the rest in fp16.
    """
    model = network.model.clone()
    for layer, inputs in network.inputs.items():
        if layer in integer:
            rounding.round_for_integers(model.graph, layer, inputs)
    if products := [layer.name for layer in network.inputs if layer in integer and not layer.is_convolution]:
        model = _quantise_products(model, products, file.parent)
    if nodes := static_nodes(network.model.graph, integer):
        model = _quantise_convolutions(model, [node.name for node in nodes], network, file.parent)
    for layer, inputs in network.inputs.items():
        if layer in in_8_bits:
            rounding.store_in_8_bits(model.graph, layer, inputs)
    passes.RemoveUnusedNodesPass()(model)
    _shield_float_layers(model.graph)
    half.halve_weights(model.graph, keep=_scales(model.graph))
    graphs.save(model, file)


def _quantise_convolutions(model: Any, names: list[str], network: Network, scratch: Path) -> Any:
    """Return the model with the named nodes in integers, with the network's fixed ranges."""
    ranges = {name: tuple(np.array(end, np.float32) for end in ends) for name, ends in network.ranges.items()}
    model.metadata_props.update(_PREPARED)
    with running.saved(model, scratch) as source:
        target, cache = source.with_name("static.onnx"), source.with_name("ranges.json")
        quantization.save_tensors_data(quantization.TensorsData(quantization.CalibrationMethod.MinMax, ranges), cache)
        quantization.quantize_static(
            source,
            target,
            calibration_cache_path=cache,
            # Integer operators mean the same to every runtime, whereas pairs of Q and DQ rely on being fused.
            quant_format=quantization.QuantFormat.QOperator,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=names,
            use_external_data_format=True,
            **_WEIGHTS,
        )
        return ir.external_data.load_to_model(ir.load(target))


def _quantise_products(model: Any, names: list[str], scratch: Path) -> Any:
    """Return the model with the named matrix products in integers, with ranges that follow each input."""
    model.metadata_props.update(_PREPARED)
    with running.saved(model, scratch) as source:
        target = source.with_name("dynamic.onnx")
        quantization.quantize_dynamic(
            source, target, ["MatMul"], nodes_to_quantize=names, use_external_data_format=True, **_WEIGHTS
        )
        return ir.external_data.load_to_model(ir.load(target))


def _scales(graph: Any) -> set[Any]:
    """Return the integer layers' scales, which must stay exact, since the biases are counted in their steps."""
    return {value for name, value in graph.initializers.items() if name.endswith("_scale")}


def _shield_float_layers(graph: Any) -> None:
    """Put a copy after each conversion to float, in place.

    As it loads a file, ONNX Runtime quantises any float layer that lies directly between two conversions. It gives
    that layer one scale and the full range of weights, which is inexact and saturates without VNNI.
    """
    for node in [node for node in graph if node.op_type == "DequantizeLinear"]:
        value = node.outputs[0]
        if uses := list(value.uses()):
            copy = graphs.named_node("Sum", [value], f"{value.name}/shielded")
            node.append(copy)
            for reader, index in uses:
                reader.replace_input_with(index, copy.outputs[0])
