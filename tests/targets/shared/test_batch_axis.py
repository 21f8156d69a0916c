"""Each operation on tensors without a batch axis, before and after the rewrite, in ONNX's reference evaluator."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from onnxscript import ir
from onnxscript.ir.passes.common import ShapeInferencePass

from pipeline.targets.shared import for_pnnx


def constant(array):
    tensor = ir.tensor(np.asarray(array))
    return ir.val(f"constant{id(tensor)}", tensor.dtype, tensor.shape, const_value=tensor)


def noise(*sides):
    return np.random.default_rng(sides).uniform(0.5, 2, sides).astype("f")


def transpose(draw, x, sides):
    return ir.node("Transpose", [x], {"perm": draw(st.permutations(range(len(sides))))})


def strided_slice(draw, x, sides):
    axes = draw(st.lists(st.integers(0, len(sides) - 1), min_size=1, unique=True))
    starts = [draw(st.integers(-sides[axis], sides[axis] - 1)) for axis in axes]
    stops = [start % sides[axis] + draw(st.integers(1, 9)) for start, axis in zip(starts, axes, strict=True)]
    steps = [[draw(st.integers(1, 5)) for _ in axes]] if draw(st.booleans()) else []
    return ir.node("Slice", [x, *map(constant, [starts, stops, axes, *steps])])


def any_axis(draw, sides):
    return draw(st.integers(-len(sides), len(sides) - 1))


def gather(draw, x, sides):
    axis = any_axis(draw, sides)
    return ir.node("Gather", [x, constant(draw(st.integers(-sides[axis], sides[axis] - 1)))], {"axis": axis})


def split(draw, x, sides):
    return ir.node("Split", [x, constant([1, sides[0] - 1])], {"axis": -len(sides)}, num_outputs=2)


def concat(draw, x, sides):
    return ir.node("Concat", [x, constant(noise(*sides)), x], {"axis": any_axis(draw, sides)})


def broadcast(draw, x, sides):
    other = [draw(st.sampled_from([1, side])) for side in sides[-draw(st.integers(1, 4)) :]]
    return ir.node("Div", draw(st.permutations([x, constant(noise(*other))])))


def matmul(draw, x, sides):
    return ir.node("MatMul", [x, constant(noise(*draw(st.sampled_from([[], sides[:-2]])), sides[-1], 2))])


def batch_norm(draw, x, sides):
    return ir.node("BatchNormalization", [x, *map(constant, noise(4, sides[1]))], {"epsilon": 0.1, "momentum": 1.0})


def softmax(draw, x, sides):
    return ir.node("Softmax", [x], {"axis": len(sides) - 1})


def layer_norm(draw, x, sides):
    return ir.node("LayerNormalization", [x, *map(constant, noise(2, sides[-1]))], {"epsilon": 0.1})


@pytest.mark.parametrize(
    "operation", [transpose, strided_slice, gather, split, concat, broadcast, matmul, batch_norm, softmax, layer_norm]
)
@given(data=st.data())
def test_the_values_stay_and_every_tensor_gets_a_batch_axis_and_at_most_four_more(operation, data):
    sides = [data.draw(st.integers(2, 5)), *data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=6))]
    x, values = ir.val("x", ir.DataType.FLOAT, [1, math.prod(sides)]), noise(1, math.prod(sides))
    nodes = [ir.node("Reshape", [x, constant(sides)])]
    nodes.append(operation(data.draw, nodes[0].outputs[0], sides))
    nodes += [ir.node("Reshape", [output, constant([1, -1])]) for output in nodes[1].outputs]
    constants = [value for node in nodes for value in node.inputs if value.const_value is not None]
    outputs = [node.outputs[0] for node in nodes[2:]]
    model = ir.Model(ir.Graph([x], outputs, nodes=nodes, initializers=constants, opset_imports={"": 20}), ir_version=10)
    ShapeInferencePass()(model)
    expected = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": values})

    for_pnnx.rewrite(model)
    shapes = [output.shape for node in model.graph for output in node.outputs]
    assert all(shape[0] == 1 and len(shape) <= 5 for shape in shapes)
    actual = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": values})
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)
