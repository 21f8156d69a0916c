from functools import partial

import pytest
import torch

import pipeline
from pipeline.models import devices


@pytest.mark.parametrize(
    ("gpus", "setting", "chosen"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "cuda", "cuda:0"), (2, "cuda:1", "cuda:1")],
)
def test_choice(gpus, setting, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert devices.choose(setting) == torch.device(chosen)
    with pytest.raises(pipeline.InputError, match="PyTorch sees"):
        devices.choose(f"cuda:{gpus}")


def test_tf32_is_off_inside_and_the_callers_choice_is_restored(request):
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    for backend in backends:
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    with devices.full_precision():
        assert [backend.fp32_precision for backend in backends] == ["ieee", "ieee"]
    assert [backend.fp32_precision for backend in backends] == ["tf32", "tf32"]
