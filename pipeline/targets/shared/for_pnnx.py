"""Rewrite the parts of an ONNX graph that pnnx misreads or has no ncnn layer for. No rewrite changes a result."""

from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript.ir.passes.common import RemoveUnusedNodesPass

from pipeline.targets.shared import batch_axis
from pipeline.targets.shared.batch_axis import constant_input


def rewrite(model: Any) -> None:
    """Apply every rewrite to an `ir.Model` in place. It must take one image, so that all its shapes are fixed."""
    for node in list(model.graph):
        match node.op_type:
            case "Gather":
                _reshape_instead_of_gathering(node)
            case "Pad":
                _pad_with_a_finite_value(node)
            case name if name.startswith("Reduce"):
                _repeat_a_single_axis(node)
    batch_axis.rewrite(model.graph)
    RemoveUnusedNodesPass()(model)


def _repeat_a_single_axis(node: Any) -> None:
    """List a reduction's only axis twice, since pnnx drops a list of one axis. To ncnn, both mean the same."""
    if (axes := constant_input(node, 1)) is not None and axes.size == 1:
        node.replace_input_with(1, _add_constant(node, "axes", axes.repeat(2)))


def _reshape_instead_of_gathering(node: Any) -> None:
    """Replace a gather that takes every value in order with a reshape.

    The exporter writes such a gather at the end of the global pooling of a channels-last feature map.
    """
    indices = constant_input(node, 1)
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
    if (value := constant_input(node, 2)) is not None and np.isinf(value):
        node.replace_input_with(2, _add_constant(node, "value", np.nan_to_num(value)))


def _add_constant(node: Any, name: str, array: np.ndarray) -> Any:
    """Add and return a constant for this node alone. The exporter's constants are shared, and must not change."""
    value = ir.val(f"{node.outputs[0].name}/for_pnnx/{name}", const_value=ir.tensor(np.asarray(array)))
    node.graph.register_initializer(value)
    return value
