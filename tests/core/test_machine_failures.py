"""A busy GPU, a full disk or a killed child is never reported or stored as a verdict on the model."""

import errno
import os
import signal

import pytest
import torch

from pipeline.checks import suite
from pipeline.core import machine_failures
from pipeline.core.errors import MachineError
from pipeline.evaluation.inference import engines
from pipeline.formats.ncnn import runtime
from tests.support import micro
from tests.support.ncnn_files import upscaler


def wrapped(error):
    """Return the error as `transformers.pipeline` passes it on."""
    return ValueError(f"Could not load model. See the original errors:\n\n{type(error).__name__}: {error}")


OUT_OF_MEMORY = [
    torch.AcceleratorError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    OSError(errno.ENOMEM, "Cannot allocate memory"),
    MemoryError(),
]
OTHER_FAILURES = [
    torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    OSError(errno.EIO, os.strerror(errno.EIO)),
    wrapped(OSError(errno.EMFILE, os.strerror(errno.EMFILE))),
    RuntimeError("can't start new thread"),
]


def failing(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize("error", OUT_OF_MEMORY + OTHER_FAILURES, ids=lambda error: f"{error!r:.70}")
def test_an_audit_neither_reports_nor_stores_one_as_a_verdict(error, command, micro_release, monkeypatch):
    audit = ("verify", micro_release, "--against", micro.NAME)
    with monkeypatch.context() as patch:
        patch.setitem(suite.CHECKS, "weights", failing(error))
        failed = command(*audit, "--refresh")
    assert (failed.status, failed.json["checks"]) == (2, [])
    assert command(*audit).status == 0
    assert machine_failures.is_out_of_memory(error) == (error in OUT_OF_MEMORY)


def test_a_check_that_crashed_for_an_unknown_reason_runs_again(command, micro_release, monkeypatch, empty_cache):
    audit = ("verify", micro_release, "--against", micro.NAME)
    with monkeypatch.context() as patch:
        patch.setitem(suite.CHECKS, "weights", failing(RuntimeError("something new")))
        assert command(*audit).status == 1
    assert command(*audit).status == 0


def test_a_release_and_an_evaluation_stop_on_one(cli, evaluate, photo_folder, monkeypatch):
    monkeypatch.setitem(suite.CHECKS, "weights", failing(OTHER_FAILURES[0]))
    monkeypatch.setitem(engines.CANDIDATES, "swin", failing(OTHER_FAILURES[0]))
    for run in (cli(micro.NAME, "--skip", "evaluate", "--refresh"), evaluate(photo_folder, "--refresh")):
        assert (run.status, run.json.get("verify")) == (2, None)
        assert "busy or unavailable" in run.json["error"]["cause"]


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("mat1 and mat2 shapes cannot be multiplied"),
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"),
        FileNotFoundError(errno.ENOENT, "No such file or directory"),
    ],
)
def test_a_fault_of_the_model_is_none(error):
    assert machine_failures.raise_if_machine_failure(error) is None


def test_a_killed_ncnn_has_not_refused_the_model(tmp_path):
    with runtime.started(upscaler(tmp_path / "m.param")[0].read_text()) as started:
        started._process.send_signal(signal.SIGKILL)
        with pytest.raises(MachineError, match="killed"):
            started.arrays(100)
