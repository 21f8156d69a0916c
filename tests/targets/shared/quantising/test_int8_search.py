"""The search on small graphs. Each written file is compared with the original in ONNX Runtime, on other photos."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

pytest.importorskip("onnxruntime")

import onnxruntime

from pipeline.core.errors import InputError
from pipeline.targets.base import ExportError
from pipeline.targets.shared import graphs
from pipeline.targets.shared.quantising import network, search, sensitivity, writing
from tests.support import onnx_graphs, outside
from tests.support.onnx_graphs import Builder, run

UNSCORED, SCORED = onnx_graphs.photos(48), onnx_graphs.photos(200, seed=1)
ANY_LOSS = (100.0, 200)  # points, and the photos that they are lost on
# Steps of 1/64 of the largest weight and 1/255 of the activations' range, where both are normally distributed. The
# errors of several layers add up in their squares.
ERROR_OF_A_LAYER = 0.02


def relative_error(file, original, output=0):
    got, wanted = run(file, SCORED)[output], run(original, SCORED)[output]
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def loaded_graph(file):
    """Return the graph as ONNX Runtime rewrites it on loading."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(file.with_name("loaded.onnx"))
    onnxruntime.InferenceSession(file, options)
    return onnx.load(file.with_name("loaded.onnx")).graph


def chain(file, fragile=None):
    """Write five convolutions. The fragile one reads small differences on top of an offset that 8 bits cannot span."""
    net = Builder()
    value = net.node("Relu", net.convolution("x", 3, 64))
    for index in range(5):
        if index == fragile:
            weights = net.weights(64, 32, 3, 3)
            value = net.node("Add", value, 60 * np.tile(net.random.normal(size=(32, 8, 8)), (2, 1, 1)))
            value = net.node("Conv", value, np.concatenate([weights, -weights], 1), pads=[1] * 4)
        else:
            value = net.convolution(value, 64, 64)
        value = net.node("Relu", value)
    return net.save(file, net.head(value, 64))


@pytest.mark.parametrize(
    ("build", "static", "dynamic"), [(onnx_graphs.residual, 5, 1), (onnx_graphs.transformer, 0, 3)]
)
def test_a_wide_budget_gets_integers_wherever_they_are_faster(build, static, dynamic, tmp_path, caplog):
    fp32, int8 = build(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    choice = search.search(fp32, int8, UNSCORED, "softmax", *ANY_LOSS)
    assert (choice.static_layers, choice.dynamic_layers, choice.float_layers) == (static, dynamic, 1)
    assert choice.method.endswith(f"dynamic int8, with 1 of {static + dynamic + 1} layers left in float")
    operators = [node.op_type for node in onnx.load(int8).graph.node]
    assert (operators.count("QLinearConv"), operators.count("MatMulInteger")) == (static, dynamic)
    assert operators.count("QuantizeLinear") <= 1  # The residual additions stay in 8 bits.
    assert int8.stat().st_size < 0.33 * fp32.stat().st_size
    assert relative_error(int8, fp32) < ERROR_OF_A_LAYER * np.sqrt(static + dynamic)
    assert {path.name for path in tmp_path.iterdir()} == {"a.onnx", "b.onnx"}
    assert not caplog.records


def test_uneven_channels_cost_no_accuracy_and_further_outputs_stay(tmp_path):
    fp32, int8 = onnx_graphs.residual(tmp_path / "a.onnx", unevenness=100), tmp_path / "b.onnx"
    assert search.search(fp32, int8, UNSCORED, "softmax", *ANY_LOSS).static_layers == 5
    for output in (0, 1):
        assert relative_error(int8, fp32, output) < ERROR_OF_A_LAYER * np.sqrt(6)


@pytest.mark.parametrize("kind", ["softmax", "sigmoid", "cosine"])
def test_each_choice_is_safer_and_no_faster_and_the_last_is_weights_only(kind, tmp_path):
    fp32, int8, found, errors = onnx_graphs.residual(tmp_path / "a.onnx"), tmp_path / "b.onnx", [], []
    for choice in search.choices(fp32, int8, UNSCORED, kind, *ANY_LOSS):
        found.append(choice)
        errors.append(relative_error(int8, fp32))
        assert int8.stat().st_size < fp32.stat().st_size / 2
        together, alone = run(int8, SCORED[:9])[0][:1], run(int8, SCORED[:1])[0]
        assert np.allclose(together, alone, atol=1e-5) != choice.depends_on_batch
    assert len(found) >= 3
    assert all(a.expected_changes > b.expected_changes and a.work <= b.work for a, b in pairwise(found))
    assert errors[-1] < errors[0] / 2
    assert found[-1].method.startswith("weights only")


def test_a_budget_that_nothing_meets_gets_the_safest_file_which_loads_as_the_original(tmp_path):
    fp32, int8 = onnx_graphs.residual(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    [choice] = search.choices(fp32, int8, UNSCORED, "softmax", 0.0, 10_000)
    assert (choice.static_layers, choice.dynamic_layers) == (0, 0)
    assert choice.expected_changes > 0
    assert [node.op_type for node in loaded_graph(int8).node] == [node.op_type for node in loaded_graph(fp32).node]


@pytest.mark.parametrize("fragile", [1, 3])
def test_the_fragile_layer_goes_back_to_float_first(fragile, tmp_path):
    fp32, int8 = chain(tmp_path / "a.onnx", fragile), tmp_path / "b.onnx"
    errors = sensitivity.measure(network.prepare(fp32, lambda: UNSCORED, tmp_path), SCORED[:4], tmp_path)
    assert np.argmax(list(errors.values())) == fragile
    fastest = search.search(fp32, int8, UNSCORED, "softmax", *ANY_LOSS)
    error = relative_error(int8, fp32)
    choice = search.search(fp32, int8, UNSCORED, "softmax", fastest.expected_changes / 6, 50_000)
    assert (fastest.static_layers, choice.static_layers) == (5, 4)
    assert relative_error(int8, fp32) < error / 2


def test_the_runtime_loads_no_weight_that_could_saturate_and_quantises_no_float_layer(tmp_path):
    prepared = network.prepare(chain(tmp_path / "a.onnx"), lambda: UNSCORED, tmp_path)
    in_float = {list(prepared.inputs)[3]}  # It lies between two integer layers.
    for in_8_bits in (set(), in_float):
        writing.write(prepared, prepared.fastest - in_float, in_8_bits, tmp_path / "b.onnx")
        graph = loaded_graph(tmp_path / "b.onnx")
        assert [node.op_type for node in graph.node].count("QLinearConv") == 4
        weights = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
        largest = max(np.abs(array.astype(int)).max() for array in weights if array.dtype == np.int8)
        assert 2 * 255 * largest <= np.iinfo(np.int16).max < 2 * 255 * (largest + 1)


def test_the_largest_products_give_what_exact_integers_give(tmp_path):
    """On a CPU without VNNI, these weights and activations would saturate if the weights had their full range."""
    net, pixels = Builder(), np.random.default_rng(0).uniform(0.9, 1, (16, 64, 4, 4)).astype(np.float32)
    value = net.node("Conv", "x", net.random.uniform(0.9, 1, (64, 64, 3, 3)))
    value = net.node("MatMul", net.node("Flatten", value), net.random.uniform(0.9, 1, (256, 32)))
    fp32, int8 = net.save(tmp_path / "a.onnx", value, shape=("batch", 64, 4, 4)), tmp_path / "b.onnx"
    assert search.search(fp32, int8, pixels, "sigmoid", *ANY_LOSS).float_layers == 0
    [exact] = ReferenceEvaluator(onnx.load(int8)).run(None, {"x": pixels[:1]})
    np.testing.assert_allclose(run(int8, pixels[:1])[0], exact, rtol=1e-3)
    np.testing.assert_allclose(exact, run(fp32, pixels[:1])[0], rtol=1e-2)


BLOCKS = {
    "convolution": lambda net, value, other: net.convolution(value, 64, 64),
    "uneven": lambda net, value, other: net.convolution(value, 64, 64, rows=np.geomspace(0.2, 2, 64)),
    "dead channels": lambda net, value, other: net.convolution(value, 64, 64, rows=np.tile([1, 1, 0, 1e-30], 16)),
    "depthwise": lambda net, value, other: net.convolution(value, 64, 64, groups=64),
    "grouped": lambda net, value, other: net.convolution(value, 64, 64, groups=4),
    "relu": lambda net, value, other: net.node("Relu", value),
    "tanh": lambda net, value, other: net.node("Tanh", value),
    "pool": lambda net, value, other: net.node("MaxPool", value, kernel_shape=[3, 3], pads=[1] * 4),
    "add": lambda net, value, other: net.node("Add", value, other),
    "add one channel": lambda net, value, other: net.node("Add", value, net.convolution(other, 64, 1)),
    "shared weights": lambda net, value, other: net.node("Conv", value, "shared", pads=[1] * 4),
}


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(list(BLOCKS)), st.integers(0, 9)), min_size=2, max_size=8), st.integers(0, 99)
)
def test_any_wiring_and_any_set_of_integer_layers_keep_the_function(tmp_path_factory, blocks, seed):
    net, folder = Builder(seed), tmp_path_factory.mktemp("wiring")
    net.constants.append(onnx.numpy_helper.from_array(net.weights(64, 64, 3, 3).astype(np.float32), "shared"))
    values = [net.convolution(net.convolution("x", 3, 64), 64, 64)]
    for name, earlier in blocks:
        values.append(BLOCKS[name](net, values[-1], values[earlier % len(values)]))
    fp32 = net.save(folder / "a.onnx", net.head(net.convolution(values[-1], 64, 64), 64))
    prepared = network.prepare(fp32, lambda: SCORED[:8], folder)
    wanted = run(fp32, SCORED[:8])[0]

    graphs.save(prepared.model, folder / "evened.onnx")
    np.testing.assert_allclose(run(folder / "evened.onnx", SCORED[:8])[0], wanted, atol=1e-4 * np.abs(wanted).max())
    integer = {layer for layer in prepared.inputs if layer in prepared.fastest and net.random.random() < 0.8}
    writing.write(prepared, integer, set(prepared.inputs) - integer, folder / "b.onnx")
    error = np.linalg.norm(run(folder / "b.onnx", SCORED[:8])[0] - wanted) / np.linalg.norm(wanted)
    assert error < 1.5 * ERROR_OF_A_LAYER * np.sqrt(len(prepared.inputs))  # Uneven channels are rounded more coarsely.


def test_another_process_writes_the_same_bytes_elsewhere(tmp_path):
    fp32 = chain(tmp_path / "a.onnx", fragile=2)
    script = (
        "import pathlib, sys; from tests.support import onnx_graphs;"
        "from pipeline.targets.shared.quantising import search;"
        "found = search.choices(*map(pathlib.Path, sys.argv[1:]), onnx_graphs.photos(16), 'softmax', 100, 200);"
        "next(found); assert next(found).static_layers"
    )
    for seed in "12":
        (tmp_path / seed).mkdir()
        command = [sys.executable, "-c", script, fp32, tmp_path / seed / "b.onnx"]
        subprocess.run(command, cwd=outside.ROOT, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert (tmp_path / "1" / "b.onnx").read_bytes() == (tmp_path / "2" / "b.onnx").read_bytes()


def test_what_cannot_be_searched_is_refused_and_leaves_nothing(tmp_path):
    fp32, int8 = chain(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    with pytest.raises(InputError, match="at least 8 photos that are not scored, and there are 7"):
        search.search(fp32, int8, UNSCORED[:7], "softmax", 1.0, 200)
    for operator, message in (("Relu", "no convolution or linear layer"), ("Log", "not finite")):
        net = Builder()
        with pytest.raises(ExportError, match=message):
            search.search(net.save(fp32, net.node(operator, "x")), int8, UNSCORED, "softmax", 1.0, 200)
    assert list(tmp_path.iterdir()) == [fp32]
