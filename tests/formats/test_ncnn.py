"""Reading, editing, writing and running ncnn's files."""

import re
import signal
import struct
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import pipeline
from pipeline.formats.ncnn import param
from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.runtime import Runtime
from tests.support import outside
from tests.support.ncnn_files import UPSCALER, blob, classifier, save, upscaler

SHARED = outside.PHOTOS.parent / "ncnn"
# Precision, channels in and out, the first convolution's width, and the scale.
REAL = {
    "waifu2x_upconv7_anime_x2": ("fp16", 3, 3, 16, 2),
    "waifu2x_upconv7_photo_x2": ("fp16", 3, 3, 16, 2),
    "realesr-animevideov3-x2": ("fp16", 3, 3, 64, 2),
    "nanodet_m-int8": ("int8", 3, None, 24, None),
    "FastestDet": ("fp16", 3, 85, 24, None),
    "ultraface_RFB-320": ("fp16", 3, None, 16, None),
    "dtln_2": ("fp16", None, None, 256, None),
    "antispoof_live_1": ("fp32", 3, 3, 32, None),
}


def both(path):
    return path.read_bytes(), path.with_suffix(".bin").read_bytes()


@outside.needs_photos
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_is_what_its_source_says_and_is_written_back_byte_for_byte(name, tmp_path):
    facts = re.search(rf"## {name}\n(.*?)\n## ", (SHARED.parent / "SOURCES.md").read_text(), re.S)[1]
    layers, blobs, storages = re.search(r"(\d+) layers, (\d+) blobs; weight blobs by storage (\{.*?\})", facts).groups()
    model, report = pipeline.read_ncnn(SHARED / f"{name}.param"), pipeline.inspect(SHARED / f"{name}.param").ncnn
    assert (report.layers, report.blobs) == (int(layers), int(blobs))
    assert report.arrays == {kind: count for kind, count in eval(storages).items() if kind != "padded"}
    assert report.layer_types == eval(re.search(r"Layer types: (.*)", facts)[1])
    assert (report.precision, report.in_channels, report.out_channels, report.first_width, report.scale) == REAL[name]
    for inputs, outputs in re.findall(r"Run: (.*) -> (.*)", facts):
        got = model.run({key: np.ones(shape) for key, shape in eval(inputs).items()})
        assert {key: array.shape for key, array in got.items()} == eval(outputs)
    model.write(tmp_path / "copy.param")
    assert both(tmp_path / "copy.param") == both(SHARED / f"{name}.param")


def test_the_weights_have_pytorchs_shapes_and_give_its_result(tmp_path):
    path, arrays = upscaler(tmp_path / "up.param")
    model = pipeline.read_ncnn(path)
    for found, wanted in zip(model.blobs(), arrays, strict=True):
        np.testing.assert_array_equal(found.array, wanted)
    assert model["conv1"].params.items() >= {"num_output": 5, "kernel_h": 3, "stride_w": 1, "pad_top": 0}.items()
    assert model["conv1"]["activation_params"] == model["conv1"][10] == [0.1]

    # In float64, and with the channels last in memory: the runtime itself would crash on it, or misread it.
    image = np.random.RandomState(1).rand(9, 11, 3).transpose(2, 0, 1)
    first, bias, second = map(torch.from_numpy, arrays)
    hidden = functional.leaky_relu(functional.conv2d(torch.tensor(image).float(), first, bias), 0.1)
    wanted = functional.pixel_shuffle(functional.conv2d(hidden, second), 2)
    np.testing.assert_allclose(model.run({"data": image})["output"], wanted, atol=2e-5)


def test_inspect_measures_the_scale_despite_a_margin(tmp_path, command):
    found = command("inspect", upscaler(tmp_path / "up.param")[0].with_suffix(".bin")).json
    wanted = {"kind": "ncnn", "layers": 4, "parameters": 200, "precision": "fp16", "scale": 2, "first_width": 5}
    assert found.items() >= (wanted | {"in_channels": 3, "out_channels": 3}).items()


def test_inspect_finds_the_size_that_a_dense_layer_needs(tmp_path):
    report = pipeline.inspect(classifier(tmp_path / "c.param")).ncnn
    assert (report.inputs, report.outputs, report.scale) == ({"data": (1, 80, 80)}, {"scores": (3,)}, None)


def test_channels_that_are_folded_before_the_first_convolution_are_not_the_inputs(tmp_path):
    text = "7767517\n3 3\nInput in 0 1 x\nReorg r 1 1 x y 0=2\nConvolution c 1 1 y z 0=2 1=1 6=24\n"
    assert pipeline.inspect(save(tmp_path / "m.param", text, blob(np.ones(24), "fp32"))).ncnn.in_channels == 3


# Each array's length, as ncnn's reference of operators has it; a negative one has no tag.
TYPES = {
    "BatchNorm 0=3": [-3] * 4,
    "Bias 0=3": [-3],
    "Convolution 0=3 1=1 5=1 6=9 8=101": [9, -3, -3, -1, -1],
    "Convolution1D 0=3 1=1 5=1 6=9": [9, -3],
    "Convolution3D 0=3 1=1 5=1 6=9": [9, -3],
    "ConvolutionDepthWise 0=3 1=1 6=3 7=3 8=1": [3, -3, -1],
    "ConvolutionDepthWise1D 0=3 1=1 6=3 7=3": [3],
    "ConvolutionDepthWise3D 0=3 1=1 6=3 7=3": [3],
    "Deconvolution 0=3 1=1 5=1 6=9": [9, -3],
    "Deconvolution1D 0=3 1=1 6=9": [9],
    "Deconvolution3D 0=3 1=1 6=9": [9],
    "DeconvolutionDepthWise 0=3 1=1 6=3 7=3": [3],
    "DeconvolutionDepthWise1D 0=3 1=1 6=3 7=3": [3],
    "DeconvolutionDepthWise3D 0=3 1=1 6=3 7=3": [3],
    "DeformableConv2D 0=3 1=1 5=1 6=9": [9, -3],
    "Dequantize 0=3 1=3": [-3, -3],
    "Embed 0=3 1=5 2=1 3=15": [15, -3],
    "Gemm 5=1 6=1 8=3 9=5 10=4": [15, 3],
    "GroupNorm 0=1 1=3": [-3, -3],
    "GRU 0=3 1=90 2=2": [90, 24, 54],
    "InnerProduct 0=3 1=1 2=15": [15, -3],
    "InstanceNorm 0=3": [-3, -3],
    "LayerNorm 0=3": [-3, -3],
    "LSTM 0=3 1=100 3=5": [100, 20, 60, 15],
    "MemoryData 0=3 1=5": [-15],
    "MultiHeadAttention 0=3 1=1 2=9": [9, -3] * 4,
    "Normalize 3=3": [-3],
    "Padding 6=3": [-3],
    "PReLU 0=3": [-3],
    "Quantize 0=3": [-3],
    "Requantize 0=3 1=1 2=3": [-3, -1, -3],
    "RMSNorm 0=3": [-3],
    "RNN 0=3 1=15": [15, 3, 9],
    "Scale 0=3 1=1": [-3, -3],
}


@pytest.mark.parametrize("storage", ["fp32", "fp16", "int8"])
def test_every_type_that_holds_weights_is_read_and_written(storage, tmp_path):
    lines = [line.replace(" ", f" l{n} 1 1 b{n} b{n + 1} ", 1) for n, line in enumerate(TYPES)]
    text = "\n".join(["7767517", f"{len(TYPES) + 1} {len(TYPES) + 1}", "Input in 0 1 b0", *lines])
    sizes = [size for sizes in TYPES.values() for size in sizes]
    arrays = [(np.arange(abs(size)) + n) % 100 for n, size in enumerate(sizes)]
    path = save(
        tmp_path / "all.param",
        text,
        *(blob(a, storage if s > 0 else "raw") for a, s in zip(arrays, sizes, strict=True)),
    )
    model = pipeline.read_ncnn(path)
    assert [one.array.ravel().tolist() for one in model.blobs()] == [array.tolist() for array in arrays]
    assert {name: one.shape for name, one in model["l23"].weights.items()} == {
        "weight_input": (1, 4, 5, 5),
        "bias": (1, 4, 5),
        "weight_hidden": (1, 4, 5, 3),
        "weight_projection": (1, 3, 5),
    }
    model.write(tmp_path / "copy.param")
    assert both(tmp_path / "copy.param") == both(path)


def test_a_table_and_the_other_tag_of_fp32_read_as_the_runtime_reads_them(tmp_path):
    text = "7767517\n3 3\nInput in 0 1 x\nInnerProduct a 1 1 x y 0=1 2=3\nInnerProduct b 1 1 y z 0=1 2=1\n"
    table = struct.pack("<I", 7) + (np.arange(256, dtype="<f4") / 2).tobytes() + bytes([2, 200, 9, 0])
    model = pipeline.read_ncnn(save(tmp_path / "t.param", text, table, struct.pack("<If", 0x0002C056, 2)))
    assert [one.array.tolist() for one in model.blobs()] == [[[1, 100, 4.5]], [[2]]]
    assert model.run({"x": [1, 1, 1]})["z"] == [211]


def test_an_edit_changes_its_own_line_and_the_result(tmp_path):
    path, _ = upscaler(tmp_path / "up.param")
    model, image = pipeline.read_ncnn(path), {"data": np.ones((3, 8, 8))}
    before = model.run(image)["output"]
    weight = model["conv2"].weights["weight"]
    weight.array = weight.array * 2
    shift = Layer("BinaryOp", "shift", ["output"], ["shifted"])
    shift["with_scalar"], shift["b"] = 1, 3  # as an integer, the runtime would take it for 4e-45
    model.layers.append(shift)
    model.store_as("fp32")
    model.write(tmp_path / "edited.param")

    again = pipeline.read_ncnn(tmp_path / "edited.param")
    np.testing.assert_allclose(again.run(image)["shifted"], 2 * before + 3, rtol=1e-6, atol=1e-5)
    assert (tmp_path / "edited.param").read_text().startswith(UPSCALER.replace("4 4", "5 5"))
    assert Counter(one.storage for one in again.blobs()) == {"fp32": 2, "raw": 1}
    with pytest.raises(ValueError, match="read-only"):
        weight.array[0] = 0


def test_an_edit_that_leaves_parameters_and_weights_at_odds_is_not_written(tmp_path):
    path, _ = upscaler(tmp_path / "up.param")
    model, before = pipeline.read_ncnn(path), both(path)
    model["conv2"]["bias_term"] = 1
    with pytest.raises(pipeline.InputError, match="conv2 reads 60 tagged, 12 raw values, and it has 60 tagged"):
        model.write(path)
    assert both(path) == before
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [("num_output", 1.5), ("num_output", [1]), (10, 1.0), (40, 1), (0, 2**31), (29, 'a"b'), (18, np.nan)],
)
def test_a_value_that_the_runtime_would_misread_is_refused(key, value):
    with pytest.raises(pipeline.InputError, match="cannot be"):
        Layer("Convolution", "c")[key] = value


@pytest.mark.parametrize(("values", "storage"), [([7e4], "fp16"), ([0.5], "int8"), ([128], "int8"), ([np.nan], "int8")])
def test_a_weight_that_its_storage_cannot_hold_is_refused(values, storage):
    with pytest.raises(pipeline.InputError, match="cannot hold"):
        Blob.of(values, storage)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"data": np.ones((1, 3, 8, 8))}, "takes 3 channels"),
        ({"data": np.ones((4, 8, 8))}, "takes 3 channels"),
        ({"data": np.ones((3, 2, 8))}, "smaller than its kernel"),
        ({"data": np.ones((3, 0, 8))}, "no empty one"),
        ({"in": np.ones((3, 8, 8))}, "inputs are data"),
    ],
)
def test_an_input_that_the_runtime_would_take_in_silence_is_refused(inputs, message, tmp_path):
    with pytest.raises(pipeline.InputError, match=message):
        pipeline.read_ncnn(upscaler(tmp_path / "up.param")[0]).run(inputs)


def test_a_crash_of_the_runtime_is_an_error_of_ours(tmp_path, monkeypatch):
    model = pipeline.read_ncnn(upscaler(tmp_path / "up.param")[0])

    def crash(self, inputs):
        self._process.send_signal(signal.SIGSEGV)

    monkeypatch.setattr(Runtime, "feed", crash)
    with pytest.raises(pipeline.InputError, match="crashed with signal 11"):
        model.run({"data": np.ones((3, 8, 8))})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-4], "within the layer conv2"),
        (lambda data: b"", "ends after 0 bytes, within the layer conv1"),
        (lambda data: data + bytes(8), "8 bytes more"),
        (lambda data: data[4:], "within the layer conv1"),
        (None, "no up.bin beside it"),
    ],
)
def test_a_bin_that_does_not_fit_is_named(change, message, tmp_path):
    weights = upscaler(tmp_path / "up.param")[0].with_suffix(".bin")
    weights.write_bytes(change(weights.read_bytes())) if change else weights.unlink()
    with pytest.raises(pipeline.InputError, match=message):
        pipeline.read_ncnn(tmp_path / "up.param")


@pytest.mark.parametrize(
    "text",
    [
        UPSCALER.replace("\n", "\r\n"),
        UPSCALER.replace("\n", "\r"),
        "\ufeff" + UPSCALER,
        "\n" + UPSCALER.replace("\n", " \n\n") + "\x1a",
        UPSCALER.rstrip(),
        re.sub(" +", "\t", UPSCALER),  # of which the runtime alone would skip parameters
        UPSCALER.replace("-23310=1,0.100000", "10=1E-1,").replace("4 4", "4 9"),
    ],
)
def test_a_param_as_people_save_it_gives_the_clean_ones_result(text, tmp_path):
    clean, saved = (pipeline.read_ncnn(upscaler(tmp_path / "m.param", text=one)[0]) for one in (UPSCALER, text))
    assert [layer.params for layer in saved.layers] == [layer.params for layer in clean.layers]
    image = {"data": np.random.RandomState(0).randn(3, 8, 8)}
    np.testing.assert_array_equal(saved.run(image)["output"], clean.run(image)["output"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7767517", "My model\n7767517", "first line is 'My model'"),
        ("4 4", "5 4", "announces 5 layers, and has 4"),
        ("4 4", "4 3", "announces 3 blobs, and has 4"),
        ("4 4", "4 2000000000", "more than 20,000 layers or 40,000 blobs"),
        ("PixelShuffle", "YoloV5Focus", "YoloV5Focus not exists"),
        ("1 1 a b", "1 1 c b", "line 5, no earlier layer makes its input c"),
        ("1 1 a b", "999999 1 a b", "fewer than its 1000000 inputs"),
        ("1,0.100000", "2000000000,0.1", "announces 2000000000 values"),
        ("0.100000", "0,1", "announces 1 values, and has 2"),
        ("6=60", "6=1200000000", "within the layer conv2"),
        ("6=60", "6=-1", "load_param 2 conv2 failed"),
        ("6=60", "6 = 60", "no parameter of the form"),
        ("6=60", "6=60 77=1", "no parameter 77"),
        ("1=1 6=60", "1=one 6=60", "kernel_w is 'one'"),
        ("0=2\n", "0=2" + " " * param.MAX_BYTES, "over 5 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_param_is_named(old, new, message, tmp_path):
    with pytest.raises(pipeline.InputError, match=message):
        pipeline.read_ncnn(upscaler(tmp_path / "m.param", text=UPSCALER.replace(old, new))[0])


_PIECES = st.sampled_from([*' \t\r\n=,"-.eE09x\0\x1c', "-23300", "1e999", "é" * 200, ""])


@given(st.lists(st.tuples(st.integers(0, len(UPSCALER)), st.integers(0, 3), _PIECES), max_size=4))
def test_any_text_is_refused_or_read_again_the_same(edits):
    text = UPSCALER
    for at, cut, piece in edits:
        text = text[:at] + piece + text[at + cut :]
    try:
        layers, spelling = param.parse(text)
    except ValueError:
        return
    assert [layer.params for layer in param.parse(spelling.render(layers))[0]] == [layer.params for layer in layers]


_NUMBERS = st.integers(-(2**31), 2**31 - 1), st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(st.one_of(*_NUMBERS, *map(st.lists, _NUMBERS), st.text("01wh, +*()", max_size=30)))
def test_any_value_survives_its_line(value):
    layer = Layer("Noop", "n", [], ["x"])
    layer[6] = value
    found = Layer.parse(layer.line())[6]
    assert found == value if isinstance(value, str) else np.array_equal(np.float32(found), np.float32(value))


def test_a_missing_extra_is_answered_with_its_install_command(tmp_path, monkeypatch, command):
    monkeypatch.setattr("pipeline.core.extras.find_spec", lambda name: None)
    (tmp_path / "m.h5").touch()
    path, _ = upscaler(tmp_path / "m.param")
    for extra, args in (
        ("ncnn", ["inspect", path]),
        ("ncnn", ["run", path]),
        ("ncnn", ["run", "resnet18", "--export", "ncnn"]),
        ("onnx", ["run", "resnet18", "--export", "onnx"]),
        ("keras", ["inspect", "m.h5"]),
        ("keras", ["run", "m.h5"]),
    ):
        run = command(*args)
        assert run.status == 2
        assert f'pip install ".[{extra}]"' in run.stderr


@pytest.mark.parametrize(
    ("last", "most_loads"),
    [("ReLU last 1 1 b9000 out", 2), pytest.param('Reshape last 1 1 b9000 out 6="q"', 6, marks=pytest.mark.slow)],
)
def test_a_long_model_needs_few_loads_and_calls(last, most_loads, tmp_path, monkeypatch):
    lines = ["7767517", "9002 9002", "Input in 0 1 b0", *(f"ReLU r{n} 1 1 b{n} b{n + 1}" for n in range(9000)), last]
    lines[2] += " 0=8"
    calls, call = [], Runtime.call
    monkeypatch.setattr(Runtime, "call", lambda self, name, *rest: calls.append(name) or call(self, name, *rest))
    found = pipeline.inspect(save(tmp_path / "long.param", "\n".join(lines))).ncnn
    assert (found.layers, found.problem is None) == (9002, most_loads == 2)
    assert calls.count("open") <= most_loads
    assert len(calls) < 50
