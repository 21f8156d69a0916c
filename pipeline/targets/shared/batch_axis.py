"""Rewrite an ONNX graph so that every tensor starts with a batch axis of one, and has at most four more.

ncnn's tensors have no batch axis, so pnnx drops the first one. That goes wrong wherever a model moves that axis, or
folds windows or patches into it. Each such operation is therefore put between two reshapes, and works on the same
values with its axes grouped in another way. Then reshapes that follow each other are merged, which removes the tensors
of the old shapes. An operation that is not known here stays as it is, and the export's check decides.
"""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from onnxscript import ir

_MAX_AXES = 5  # ncnn's four, and the batch
_RESHAPES = {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_ELEMENTWISE = {
    "Abs", "Add", "Clip", "Div", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Max", "Min",
    "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh",
}  # fmt: skip


def rewrite(graph: Any) -> None:
    """Rewrite an `ir.Graph` of fixed shapes in place. The nodes that it replaces are left in it, unused."""
    original, from_image = set(graph), set(graph.inputs)
    for node in list(graph):
        if not from_image.intersection(node.inputs):
            continue  # pnnx computes these beforehand.
        is_misread = _is_misread(node, from_image)
        from_image.update(node.outputs)
        if is_misread and (results := _regrouped(steps := _Steps(node), node)):
            for old, new in zip(node.outputs, results, strict=True):
                from_image.add(_replace(old, steps.reshape(new, _sides(old))))
    for node in list(graph):
        if node.op_type not in _RESHAPES or not _has_fixed_shapes(node):
            continue
        # The others stay, since pnnx recognises some layers, such as a group norm, by their reshapes.
        if node not in original or not _fits_ncnn(node.inputs[0]):
            _merge_reshapes(node)


class _Steps:
    """This adds nodes in front of the one that they replace."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def add(self, op_type: str, inputs: Sequence[Any], sides: Sequence[int], **attributes: Any) -> Any:
        """Add a node, and return its output, which has these sides. An input that is an array becomes a constant."""
        graph, values = self._node.graph, list(inputs)
        added = ir.node(op_type, [None] * len(values), attributes)
        self._node.prepend(added)  # This names its output.
        (output,) = added.outputs
        output.name = f"{self._node.name}/batch_axis/{output.name}"
        for index, value in enumerate(values):
            if isinstance(value, np.ndarray):
                value = ir.val(f"{output.name}/{index}", shape=value.shape, const_value=ir.tensor(value))
                graph.register_initializer(value)
            added.replace_input_with(index, value)
        output.shape, output.type = ir.Shape(sides), self._node.outputs[0].type
        return output

    def repeat(self, inputs: Sequence[Any], sides: Sequence[int], **changes: Any) -> Any:
        """Add the replaced node's operation for other inputs, with some attributes changed."""
        return self.add(self._node.op_type, inputs, sides, **dict(self._node.attributes) | changes)

    def reshape(self, value: Any, sides: Sequence[int]) -> Any:
        return self.add("Reshape", [value, np.array(sides, np.int64)], sides)

    def around(self, value: Any, axis: int) -> Any:
        """Reshape to (1, the axes before `axis`, that axis, the axes after it)."""
        sides = _sides(value)
        axis %= len(sides)
        return self.reshape(value, [1, math.prod(sides[:axis]), sides[axis], math.prod(sides[axis + 1 :])])

    def part(self, value: Any, axis: int, start: int, stop: int) -> Any:
        sides = _sides(value)
        sides[axis] = stop - start
        return self.add("Slice", [value, *(np.array([n], np.int64) for n in (start, stop, axis, 1))], sides)


def _is_misread(node: Any, from_image: set[Any]) -> bool:
    """Return whether the node has a tensor without the batch axis, moves that axis, or slices in steps."""
    if not _has_fixed_shapes(node):
        return False
    if not all(map(_fits_ncnn, (*from_image.intersection(node.inputs), *node.outputs))):
        return True
    if node.op_type == "Slice":
        return bool((steps := constant_input(node, 4)) is not None and (steps != 1).any())
    return bool(node.op_type == "Transpose" and node.attributes.get_ints("perm", [0])[0] != 0)


def _regrouped(steps: _Steps, node: Any) -> list[Any] | None:
    """Return values that hold the node's outputs in other shapes, or None if its operation is not known here."""
    x, axis = node.inputs[0], node.attributes.get_int("axis")
    match node.op_type:
        case "Transpose":
            return [_transpose(steps, x, node.attributes.get_ints("perm"))]
        case "Slice":
            return _slice(steps, node)
        case "Gather" if (index := constant_input(node, 1)) is not None and index.size == 1:
            x = steps.around(x, axis or 0)
            start = index.item() % _sides(x)[2]
            return [steps.part(x, 2, start, start + 1)]
        case "Split":
            x, stops = steps.around(x, axis or 0), np.cumsum([_sides(part)[axis or 0] for part in node.outputs])
            return [steps.part(x, 2, int(start), int(stop)) for start, stop in pairwise([0, *stops])]
        case "Concat":
            parts = [steps.around(part, axis) for part in node.inputs]
            _, before, _, after = _sides(parts[0])
            return [steps.repeat(parts, [1, before, _sides(node.outputs[0])[axis], after], axis=2)]
        case "Softmax" | "LayerNormalization" if axis in (None, -1, len(x.shape) - 1) and len(node.outputs) == 1:
            rows = _as_rows(steps, x)
            return [steps.repeat([rows, *node.inputs[1:]], _sides(rows), axis=-1)]
        case "BatchNormalization":
            return _batch_norm(steps, node)
        case "MatMul":
            return _matmul(steps, *node.inputs)
        case name if name in _ELEMENTWISE:
            return _elementwise(steps, node)
    return None


def _transpose(steps: _Steps, x: Any, perm: Sequence[int]) -> Any:
    """Transpose in steps that each move a run of neighbouring axes to its place. Axes of one need not move."""
    sides = _sides(x)
    wanted = [axis for axis in perm if sides[axis] > 1]
    order = sorted(wanted)
    for place, axis in enumerate(wanted):
        if (start := order.index(axis)) == place:
            continue
        stop = start + 1
        while stop < len(order) and order[stop] == wanted[place + stop - start]:
            stop += 1
        groups = (order[:place], order[place:start], order[start:stop], order[stop:])
        placed, passed, moved, rest = (math.prod(sides[member] for member in group) for group in groups)
        x = steps.reshape(x, [1, placed, passed, moved, rest])
        x = steps.add("Transpose", [x], [1, placed, moved, passed, rest], perm=[0, 1, 3, 2, 4])
        order = [*groups[0], *groups[2], *groups[1], *groups[3]]
    return x


def _slice(steps: _Steps, node: Any) -> list[Any] | None:
    """Slice one axis at a time. ncnn has no steps, so every nth value is taken as the first of each group of n."""
    starts, stops, axes, strides = (constant_input(node, index) for index in range(1, 5))
    if starts is None or stops is None or axes is None:
        return None
    strides = np.ones_like(starts) if len(node.inputs) < 5 else strides
    if strides is None or (strides < 1).any():
        return None
    x, sides = node.inputs[0], _sides(node.inputs[0])
    for start, stop, axis, stride in zip(starts.tolist(), stops.tolist(), axes.tolist(), strides.tolist(), strict=True):
        kept = range(sides[axis])[start:stop:stride]
        x = steps.around(steps.reshape(x, sides), axis)
        _, before, length, after = _sides(x)
        end = kept.start + len(kept) * stride
        while length < end:  # The last group is filled up with values that are then dropped.
            filling = steps.part(x, 2, 0, min(length, end - length))
            length += _sides(filling)[2]
            x = steps.add("Concat", [x, filling], [1, before, length, after], axis=2)
        x = steps.part(x, 2, kept.start, end)
        if stride > 1:
            x = steps.part(steps.reshape(x, [1, before * len(kept), stride, after]), 2, 0, 1)
        sides[axis] = len(kept)
    return [x]


def _batch_norm(steps: _Steps, node: Any) -> list[Any] | None:
    """Normalise by a product and a sum, which take the channels on any axis."""
    scale, bias, mean, variance = (constant_input(node, index) for index in range(1, 5))
    if scale is None or bias is None or mean is None or variance is None:
        return None
    factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    x = steps.around(node.inputs[0], 1)
    x = steps.add("Mul", [x, factor.reshape(1, 1, -1, 1)], _sides(x))
    return [steps.add("Add", [x, (bias - mean * factor).reshape(1, 1, -1, 1)], _sides(x))]


def _matmul(steps: _Steps, left: Any, right: Any) -> list[Any] | None:
    """Multiply all rows by one matrix, or each matrix of a stack by its counterpart."""
    if len(right.shape) == 2 and right.const_value is not None:
        rows = _as_rows(steps, left)
        return [steps.repeat([rows, right], [*_sides(rows)[:2], _sides(right)[1]])]
    if min(len(left.shape), len(right.shape)) < 2 or _sides(left)[:-2] != _sides(right)[:-2]:
        return None
    left, right = (steps.reshape(x, [1, math.prod(_sides(x)[:-2]), *_sides(x)[-2:]]) for x in (left, right))
    return [steps.repeat([left, right], [*_sides(left)[:3], _sides(right)[3]])]


def _elementwise(steps: _Steps, node: Any) -> list[Any] | None:
    """Join neighbouring axes along which the same operands are broadcast, and keep the last axis.

    A constant scalar or vector then fits as it is, and pnnx still recognises the bias of a linear layer.
    """
    sides = _sides(node.outputs[0]) or [1]
    operands = [x for x in node.inputs if x is not None and (x.const_value is None or len(x.shape) > 1)]
    aligned = {x: [1] * (len(sides) - len(x.shape)) + _sides(x) for x in operands}
    axes = (axis for axis, side in enumerate(sides[:-1]) if side > 1)
    groups = [list(run) for _, run in groupby(axes, lambda axis: [own[axis] > 1 for own in aligned.values()])]
    if len(groups) + 2 > _MAX_AXES:
        return None

    def grouped(own: list[int]) -> list[int]:
        return [1, *(math.prod(own[axis] for axis in group) for group in groups), own[-1]]

    inputs = [steps.reshape(x, grouped(aligned[x])) if x in aligned else x for x in node.inputs]
    return [steps.repeat(inputs, grouped(sides))]


def _as_rows(steps: _Steps, x: Any) -> Any:
    return steps.reshape(x, [1, math.prod(_sides(x)[:-1]), _sides(x)[-1]])


def _merge_reshapes(node: Any) -> None:
    """Make a reshape start from the value before all reshapes that lead to it, and drop it if it changes nothing."""
    source, (result,) = node.inputs[0], node.outputs
    while (producer := source.producer()) and producer.op_type in _RESHAPES:
        source = producer.inputs[0]
    if source.shape == result.shape and not result.is_graph_output():
        _replace(result, source)
    elif source is not node.inputs[0]:
        _replace(result, _Steps(node).reshape(source, _sides(result)))


def _fits_ncnn(value: Any) -> bool:
    return _sides(value)[:1] == [1] and len(value.shape) <= _MAX_AXES


def _has_fixed_shapes(node: Any) -> bool:
    tensors = (value for value in (*node.inputs, *node.outputs) if value is not None)
    return all(value.shape is not None and value.shape.is_static() for value in tensors)


def _replace(old: Any, new: Any) -> Any:
    """Make all that uses `old` use `new`, and return `new`."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    return new


def _sides(value: Any) -> list[int]:
    return list(value.shape.numpy())


def constant_input(node: Any, index: int) -> np.ndarray | None:
    """Return the value of the node's input at `index` if that is a constant, and otherwise None."""
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()
