"""Rewrites the parts of an ONNX graph that pnnx misreads or has no ncnn layer for. None changes a result."""

import math
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript.ir.passes.common import RemoveUnusedNodesPass

_MAX_AXES = 5  # ncnn's four, and the batch


def rewrite(model: Any) -> None:
    """Change an `ir.Model` in place. It must take one image, so that all its shapes are fixed."""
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
    """Name a reduction's only axis twice. That means the same to ncnn, and pnnx drops a list of one."""
    if (axes := _fixed_input(node, 1)) is not None and axes.size == 1:
        node.replace_input_with(1, _constant(node, "axes", axes.repeat(2)))


def _reshape_instead_of_gathering(node: Any) -> None:
    """Replace a gather of every value in order, which ends the global pooling of a map with its channels last."""
    indices = _fixed_input(node, 1)
    if indices is None or node.inputs[0].shape != [indices.size]:
        return
    if np.array_equal(indices.ravel(), np.arange(indices.size)):
        node.op_type = "Reshape"
        node.attributes.clear()
        node.replace_input_with(1, _constant(node, "shape", np.array(indices.shape, np.int64)))


def _pad_with_a_finite_value(node: Any) -> None:
    """Replace the infinity that pads a map before its maximum is taken, since a `.param` cannot hold one."""
    if (value := _fixed_input(node, 2)) is not None and np.isinf(value):
        node.replace_input_with(2, _constant(node, "value", np.nan_to_num(value)))


def _transpose_in_steps(node: Any) -> None:
    """Replace a transpose of too many axes, between two reshapes, by steps that each move one axis to its place."""
    wanted, before, after = node.attributes.get_ints("perm", ()), node.inputs[0].producer(), node.successors()
    if len(wanted) <= _MAX_AXES or not all(other and other.op_type == "Reshape" for other in (before, *after)):
        return
    sides, order, value = node.inputs[0].shape.numpy(), list(range(len(wanted))), before.inputs[0]
    for place, axis in enumerate(wanted):
        if (now := order.index(axis)) == place:
            continue
        groups = (order[:place], order[place:now], [axis], order[now + 1 :])
        shape = np.array([1, *(math.prod(sides[member] for member in group) for group in groups)], np.int64)
        reshape = ir.node("Reshape", [value, _constant(node, f"step{place}", shape)])
        swap = ir.node("Transpose", reshape.outputs, {"perm": [0, 1, 3, 2, 4]})
        node.prepend([reshape, swap])
        order.insert(place, order.pop(now))
        value = swap.outputs[0]
    for reshape in after:
        reshape.replace_input_with(0, value)
        # In full, since a 0 in a shape stands for a side of the input, which has changed.
        reshape.replace_input_with(1, _constant(reshape, "shape", np.array(reshape.outputs[0].shape.numpy(), np.int64)))


def _fixed_input(node: Any, place: int) -> np.ndarray | None:
    """Return the node's input at `place`, if it has one there that does not depend on the image."""
    value = node.inputs[place] if place < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _constant(node: Any, name: str, array: np.ndarray) -> Any:
    """Add a constant for this node alone. Those that the exporter wrote are shared, and must not change."""
    value = ir.val(f"{node.outputs[0].name}/for_pnnx/{name}", const_value=ir.tensor(np.asarray(array)))
    node.graph.register_initializer(value)
    return value
