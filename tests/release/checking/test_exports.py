import shutil

import numpy as np
import pytest

from pipeline.core import extras
from tests.support import faults, forging, outside

needs_onnxruntime = pytest.mark.skipif(not outside.ON_3_14, reason=outside.NEEDS_3_14)


def generous(document):
    for export in document["export"]:
        export.update(tolerance=1e9, max_diff=0, storage="fp16")


@needs_onnxruntime
@pytest.mark.parametrize("record", [generous, lambda document: document.update(export=None)])
def test_a_slightly_other_export_fails_whatever_the_record_says(record, verify, exported):
    forging.retrain_onnx(exported / "onnx/model.onnx", lambda weight: weight * np.float32(1.001))
    assert list(verify(exported).failed) == ["files", "onnx"]
    forging.reseal(exported, record)
    run = verify(exported)
    assert (run.status, list(run.failed), run.checks["ncnn"]["ok"]) == (1, ["onnx"], True)


def test_other_weights_fail_beside_the_exports(verify, exported):
    assert verify(exported).status == 0
    faults.weights(lambda tensors: {key: -t for key, t in tensors.items() if key.startswith("classifier")})(exported)
    forging.reseal(exported)
    assert "does not compute what the weights do" in verify(exported).failed["ncnn"]


@pytest.mark.parametrize("name", ["ncnn/model.bin", "ncnn/model.param", "model.safetensors", "config.json"])
def test_a_file_that_does_not_load_fails_without_a_crash(name, verify, exported):
    (exported / name).write_bytes(b"\xffnonsense")
    forging.reseal(exported)
    assert "cannot be run beside the weights" in verify(exported).failed["ncnn"]
    (exported / name).unlink()
    forging.reseal(exported)
    assert verify(exported).failed["ncnn"] == f"it cannot be run without {name}"


def test_an_export_that_cannot_run_here_is_not_checked(verify, exported, monkeypatch):
    assert verify(exported).checks["ncnn"]["ok"]  # A cached pass must not stand in either.
    forging.reseal(exported, lambda document: document["export"].append(document["export"][0] | {"format": "later"}))
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "ncnn")
    run = verify(exported)
    assert (run.status, run.checks["ncnn"]["ok"], run.checks["later"]["ok"]) == (0, None, None)
    assert "ncnn       not checked: Running it needs ncnn" in run.stderr


@needs_onnxruntime
def test_a_lossy_export_may_be_rounded_but_not_another_model(verify, exported):
    def in_eight_bits(weight):
        step = np.abs(weight).max() / 127 or np.float32(1)
        return (weight / step).round() * step

    files = {"onnx-fp16": "model_fp16.onnx", "onnx-int8": "model_quantized.onnx"}
    roundings = [lambda weight: weight.astype(np.float16).astype(np.float32), in_eight_bits]
    for name, rounding in zip(files.values(), roundings, strict=True):
        forging.retrain_onnx(shutil.copy(exported / "onnx/model.onnx", exported / "onnx" / name), rounding)
    forging.reseal(exported, lambda document: document["export"].append(document["export"][0] | {"format": "web"}))
    run = verify(exported)
    assert (run.status, [run.checks[name]["ok"] for name in files], "web" in run.checks) == (0, [True, True], False)

    for name in files.values():
        forging.retrain_onnx(exported / "onnx" / name, np.random.default_rng(0).permuted)
    forging.reseal(exported)
    assert list(verify(exported).failed) == list(files)
