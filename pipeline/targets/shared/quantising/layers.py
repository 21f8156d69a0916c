"""Finds the layers of a graph: its convolutions, and its matrix products with a weight."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnxscript import ir, optimizer
from onnxscript.ir.passes import common as passes

from pipeline.targets.shared import graphs

# These operators run on 8-bit values between two convolutions, and commute with a positive scale for each channel.
LINKS = ("Relu", "Add", "MaxPool")


@dataclass(frozen=True)
class Layer:
    """A layer, by the names of its node and values, which are the same in every copy of the graph."""

    name: str
    is_convolution: bool
    groups: int
    input: str
    output: str
    weight: str
    bias: str | None

    @property
    def channel_axis(self) -> int:
        """The axis of the channels in the layer's input and output."""
        return 1 if self.is_convolution else -1

    def weights(self, graph: Any) -> np.ndarray:
        """Return the weights with the axes (outputs, inputs of a group, places in the kernel)."""
        array: np.ndarray = graph.initializers[self.weight].const_value.numpy()
        return array.reshape(*array.shape[:2], -1) if self.is_convolution else array.T[:, :, None]

    def in_graph_layout(self, graph: Any, array: np.ndarray) -> np.ndarray:
        """Undo the change of axes that `weights` makes. An axis of length one stays so."""
        if not self.is_convolution:
            return array[:, :, 0].T
        kernel = tuple(graph.initializers[self.weight].const_value.shape)[2:]
        return array.reshape(*array.shape[:2], *(kernel if array.shape[2] > 1 else [1] * len(kernel)))

    def set_weights(self, graph: Any, weights: np.ndarray) -> None:
        """Replace the weights with an array that has the axes of `weights`."""
        graphs.set_constant(graph.initializers[self.weight], self.in_graph_layout(graph, weights))

    def for_each_weight(self, per_input: np.ndarray, outputs: int) -> np.ndarray:
        """Spread a number for each input channel so that it broadcasts against `weights`."""
        grouped = per_input.reshape(self.groups, -1, 1)
        return grouped if self.groups == 1 else grouped.repeat(outputs // self.groups, axis=0)


def load(file: Path) -> tuple[Any, list[Layer]]:
    """Return the model and its layers. The model is rewritten so that each layer has a weight and bias of its own."""
    model = ir.load(file)
    # The exporter leaves large computed weights, such as standardised ones, to the runtime.
    optimizer.fold_constants(model, input_size_limit=np.iinfo(np.int32).max)
    passes.LiftConstantsToInitializersPass()(model)
    graph = model.graph
    from_photo, layers = set(graph.inputs), []
    for node in list(graph):
        node.name = node.outputs[0].name  # The quantisers choose nodes by name, so each needs its own.
        if node.op_type == "Shape" or from_photo.isdisjoint(node.inputs):
            continue
        from_photo.update(node.outputs)
        if _has_weight(node):
            layers.append(_as_layer(_as_matmul(node) if node.op_type == "Gemm" else node))
    passes.RemoveUnusedNodesPass()(model)
    return model, layers


def _has_weight(node: Any) -> bool:
    """Return whether the node is a layer in fp32 whose weight, and bias if it has one, are constants."""
    if node.op_type not in ("Conv", "MatMul", "Gemm") or node.domain:
        return False
    weight, *bias = (graphs.constant(value) for value in node.inputs[1:] if value is not None)
    if weight is None or weight.dtype != np.float32 or any(array is None for array in bias):
        return False
    if node.op_type == "Conv":
        return True
    plain = not node.attributes.get_int("transA", 0) and all(
        node.attributes.get_float(name, 1.0) == 1.0 for name in ("alpha", "beta")
    )
    return plain and weight.ndim == 2


def _as_matmul(gemm: Any) -> Any:
    """Replace a Gemm with a MatMul and an Add, and return the MatMul. The runtime fuses them again."""
    graph, (features, weight, *bias) = gemm.graph, (value for value in gemm.inputs if value is not None)
    if gemm.attributes.get_int("transB", 0):
        weight = graphs.add_constant(graph, f"{gemm.name}/transposed", weight.const_value.numpy().T)
    product = graphs.named_node("MatMul", [features, weight], f"{gemm.name}/product")
    gemm.prepend(product)
    gemm.op_type = "Add" if bias else "Identity"
    gemm.attributes.clear()
    gemm.resize_inputs(1 + len(bias))
    for index, value in enumerate([product.outputs[0], *bias]):
        gemm.replace_input_with(index, value)
    return product


def _as_layer(node: Any) -> Layer:
    """Give the node its own copy of its weight and bias, since the exporter merges equal constants, and describe it."""
    graph, weight, is_convolution = node.graph, node.inputs[1].const_value.numpy(), node.op_type == "Conv"
    weight_name, bias_name = f"{node.name}/weight", f"{node.name}/bias"
    node.replace_input_with(1, graphs.add_constant(graph, weight_name, weight))
    if is_convolution:
        node.resize_inputs(3)
        bias = graphs.constant(node.inputs[2])
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        node.replace_input_with(2, graphs.add_constant(graph, bias_name, bias))
    elif len(uses := list(node.outputs[0].uses())) == 1 and uses[0].node.op_type == "Add":
        add, other = uses[0].node, 1 - uses[0].idx
        if (bias := graphs.constant(add.inputs[other])) is not None and bias.shape == weight.shape[1:]:
            add.replace_input_with(other, graphs.add_constant(graph, bias_name, bias))
    return Layer(
        name=node.name,
        is_convolution=is_convolution,
        groups=node.attributes.get_int("group", 1),
        input=node.inputs[0].name,
        output=node.outputs[0].name,
        weight=weight_name,
        bias=bias_name if bias_name in graph.initializers else None,
    )


def is_link(node: Any) -> bool:
    """Return whether the node is one of `LINKS`, with one output and no constant input."""
    return node.op_type in LINKS and len(node.outputs) == 1 and not any(value.is_initializer() for value in node.inputs)


def values_of(graph: Any) -> dict[str, Any]:
    """Return the graph's input and computed values by name."""
    return {value.name: value for value in (*graph.inputs, *(value for node in graph for value in node.outputs))}


def after_relu(value: Any) -> Any:
    """Return the output of the Relu that alone reads this value, or else the value itself.

    An 8-bit value gets the range that follows its Relu, so that no steps are spent on negative numbers.
    """
    readers = value.consumers()
    if len(readers) == 1 and readers[0].op_type == "Relu" and not value.is_graph_output():
        return readers[0].outputs[0]
    return value
