"""Small networks that pnnx gets wrong by itself, in ncnn's runtime against PyTorch."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from onnxscript import ir
from torch.nn import functional

from pipeline.targets import ncnn
from pipeline.targets.shared import for_pnnx
from pipeline.targets.shared.capture import PlainModel

PIXELS = torch.randn(2, 3, 8, 12, generator=torch.Generator().manual_seed(0))
NETWORKS = {
    "a mean over one axis": lambda x: x.mean(2),
    "a sum over one axis": lambda x: x.sum(-1, keepdim=True),
    "pooling with the channels last": lambda x: functional.adaptive_avg_pool2d(
        x.permute(0, 3, 2, 1).contiguous().permute(0, 3, 1, 2), 1
    ),
    "padding with infinity": lambda x: functional.max_pool2d(
        functional.pad(x - 9, (0, 1, 0, 1), value=-math.inf), 3, 2
    ),
    "six axes": lambda x: x.reshape(-1, 3, 4, 2, 4, 3).permute(0, 1, 3, 5, 2, 4).reshape(-1, 3, 6, 16),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_ncnn_computes_what_pytorch_does(name, tmp_path):
    torch.manual_seed(0)
    first = torch.nn.Conv2d(3, 3, 1).requires_grad_(False)  # by which pnnx tells the batch from the other axes
    model = PlainModel(lambda x: NETWORKS[name](first(x)))
    (tmp_path / "ncnn").mkdir()
    ncnn.TARGET.write(model, PIXELS, "logits", tmp_path)
    with ncnn.TARGET.opened(tmp_path) as forward:
        torch.testing.assert_close(torch.from_numpy(forward(PIXELS.numpy())), model(PIXELS))


@given(st.data())
def test_any_transpose_of_many_axes_becomes_equal_steps_of_five(data):
    sides = [1, *data.draw(st.lists(st.integers(1, 3), min_size=5, max_size=7))]
    order = [0, *data.draw(st.permutations(range(1, len(sides))))]
    values = np.arange(math.prod(sides), dtype="f4")[None]
    shapes = [ir.val(name, const_value=ir.tensor(np.array(to))) for name, to in (("many", sides), ("flat", [0, -1]))]
    x = ir.val("x", ir.DataType.FLOAT, values.shape)
    split = ir.node("Reshape", [x, shapes[0]], outputs=[ir.val("split", shape=sides)])
    moved = ir.node("Transpose", split.outputs, {"perm": order})
    flat = ir.node("Reshape", [*moved.outputs, shapes[1]], outputs=[ir.val("y", ir.DataType.FLOAT, values.shape)])
    graph = ir.Graph([x], flat.outputs, nodes=[split, moved, flat], initializers=shapes, opset_imports={"": 20})

    for_pnnx.rewrite(model := ir.Model(graph, ir_version=10))
    assert all(len(node.attributes["perm"].value) == 5 for node in graph if node.op_type == "Transpose")
    (got,) = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": values})
    np.testing.assert_array_equal(got, values.reshape(sides).transpose(order).reshape(1, -1))
