"""The fp16 file, in ONNX Runtime against the fp32 one."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.targets.shared import graphs, half
from tests.support import onnx_graphs

pytest.importorskip("onnxruntime")


def test_the_file_has_half_the_size_and_the_same_interface(tmp_path):
    fp32, fp16, pixels = onnx_graphs.residual(tmp_path / "a.onnx"), tmp_path / "b.onnx", onnx_graphs.photos(3)
    half.convert(fp32, fp16)
    onnx.checker.check_model(fp16, full_check=True)
    assert fp16.stat().st_size < 0.51 * fp32.stat().st_size
    for got, wanted in zip(onnx_graphs.run(fp16, pixels), onnx_graphs.run(fp32, pixels), strict=True):
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, wanted, atol=2e-3 * np.abs(wanted).max())


def stored_and_read(weights, folder):
    net = onnx_graphs.Builder()
    half.convert(net.save(folder / "a.onnx", net.node("Mul", "x", weights), shape=[1]), folder / "b.onnx")
    return onnx_graphs.run(folder / "b.onnx", np.ones(1, np.float32))[0]


@settings(max_examples=30)
@given(exponent=st.integers(-30, 36))
def test_weights_of_any_size_keep_their_precision(exponent, tmp_path_factory):
    weights, folder = np.geomspace(1e-3, 1, 4096) * 10.0**exponent, tmp_path_factory.mktemp("half")
    np.testing.assert_allclose(stored_and_read(weights, folder), weights, rtol=2**-11 * 1.001)
    assert (folder / "b.onnx").stat().st_size < 0.55 * (folder / "a.onnx").stat().st_size


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min, -1e9, -100])
@pytest.mark.parametrize("other", [0.0, 0.001])
def test_a_mask_keeps_both_its_values(masked, other, tmp_path):
    weights = np.tile([masked, other], 1024)
    np.testing.assert_allclose(stored_and_read(weights, tmp_path), weights, rtol=2**-11)


def test_activations_may_exceed_the_range_of_fp16(tmp_path):
    fp32, pixels = onnx_graphs.residual(tmp_path / "a.onnx"), 1e6 * onnx_graphs.photos(2)
    half.convert(fp32, tmp_path / "b.onnx")
    wanted = onnx_graphs.run(fp32, pixels)[0]
    assert wanted.max() > np.finfo(np.float16).max
    np.testing.assert_allclose(onnx_graphs.run(tmp_path / "b.onnx", pixels)[0], wanted, atol=2e-3 * wanted.max())


def test_weights_beside_the_file_are_read_and_large_ones_are_written_so(tmp_path, monkeypatch):
    fp32, pixels = onnx_graphs.residual(tmp_path / "a.onnx"), onnx_graphs.photos(2)
    half.convert(fp32, tmp_path / "whole.onnx")
    onnx.save(onnx.load(fp32), fp32, save_as_external_data=True, location="a.data")
    monkeypatch.setattr(graphs, "_LARGEST_SINGLE_FILE", 1000)
    (out := tmp_path / "out").mkdir()
    half.convert(fp32, out / "b.onnx")
    (tmp_path / "a.data").unlink()
    assert {path.name for path in out.iterdir()} == {"b.onnx", "b.onnx_data"}
    wanted = onnx_graphs.run(tmp_path / "whole.onnx", pixels)[0]
    np.testing.assert_array_equal(onnx_graphs.run(out / "b.onnx", pixels)[0], wanted)
