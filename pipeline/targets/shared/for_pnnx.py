"""Rewrite the parts of an ONNX graph that pnnx misreads or has no ncnn layer for. No rewrite changes a result."""

import math
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript.ir.passes.common import RemoveUnusedNodesPass

_MAX_AXES = 5  # ncnn's four, and the batch


def rewrite(model: Any) -> None:
    """Apply every rewrite to an `ir.Model` in place. It must take one image, so that all its shapes are fixed."""
    for node in list(model.graph):
        match node.op_type:
            case "Gather":
                _reshape_instead_of_gathering(node)
            case "Pad":
                _pad_with_a_finite_value(node)
            case "Transpose":
                _transpose_in_steps(node)
            case name if name.startswith("Reduce"):
                _repeat_a_single_axis(node)
    RemoveUnusedNodesPass()(model)


def _repeat_a_single_axis(node: Any) -> None:
    """List a reduction's only axis twice, since pnnx drops a list of one axis. To ncnn, both mean the same."""
    if (axes := _constant_input(node, 1)) is not None and axes.size == 1:
        node.replace_input_with(1, _add_constant(node, "axes", axes.repeat(2)))


def _reshape_instead_of_gathering(node: Any) -> None:
    """Replace a gather that takes every value in order with a reshape.

    The exporter writes such a gather at the end of the global pooling of a channels-last feature map.
    """
    indices = _constant_input(node, 1)
    if indices is None or node.inputs[0].shape != [indices.size]:
        return
    if np.array_equal(indices.ravel(), np.arange(indices.size)):
        node.op_type = "Reshape"
        node.attributes.clear()
        node.replace_input_with(1, _add_constant(node, "shape", np.array(indices.shape, np.int64)))


def _pad_with_a_finite_value(node: Any) -> None:
    """Replace an infinite padding value, as before a max pooling, with the nearest finite one.

    A `.param` cannot hold an infinity.
    """
    if (value := _constant_input(node, 2)) is not None and np.isinf(value):
        node.replace_input_with(2, _add_constant(node, "value", np.nan_to_num(value)))


def _transpose_in_steps(node: Any) -> None:
    """Replace a transpose of too many axes with steps of five axes that each move one axis to its place.

    This applies only between reshapes, which let the steps group the axes freely.
    """
    perm, before, after = node.attributes.get_ints("perm", ()), node.inputs[0].producer(), node.successors()
    if len(perm) <= _MAX_AXES or not all(other and other.op_type == "Reshape" for other in (before, *after)):
        return
    sides, order, value = node.inputs[0].shape.numpy(), list(range(len(perm))), before.inputs[0]
    for index, axis in enumerate(perm):
        if (current := order.index(axis)) == index:
            continue
        # The axes already placed, those to jump over, the one to move, and the rest.
        groups = (order[:index], order[index:current], [axis], order[current + 1 :])
        shape = np.array([1, *(math.prod(sides[member] for member in group) for group in groups)], np.int64)
        reshape = ir.node("Reshape", [value, _add_constant(node, f"step{index}", shape)])
        swap = ir.node("Transpose", reshape.outputs, {"perm": [0, 1, 3, 2, 4]})
        node.prepend([reshape, swap])
        order.insert(index, order.pop(current))
        value = swap.outputs[0]
    for reshape in after:
        reshape.replace_input_with(0, value)
        # Spell the shape out: a 0 in it would copy a dimension of the input, whose shape has changed.
        shape = np.array(reshape.outputs[0].shape.numpy(), np.int64)
        reshape.replace_input_with(1, _add_constant(reshape, "shape", shape))


def _constant_input(node: Any, index: int) -> np.ndarray | None:
    """Return the value of the node's input at `index` if that is a constant, and otherwise None."""
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _add_constant(node: Any, name: str, array: np.ndarray) -> Any:
    """Add and return a constant for this node alone. The exporter's constants are shared, and must not change."""
    value = ir.val(f"{node.outputs[0].name}/for_pnnx/{name}", const_value=ir.tensor(np.asarray(array)))
    node.graph.register_initializer(value)
    return value
