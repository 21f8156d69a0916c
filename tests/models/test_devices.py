from functools import partial

import pytest
import torch

import pipeline
from pipeline.models import devices
from tests.support import outside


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
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
    for backend in backends:
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    with devices.full_precision():
        assert [backend.fp32_precision for backend in backends] == ["ieee"] * 3
    assert [backend.fp32_precision for backend in backends] == ["tf32"] * 3


INHERITING = """
import torch
from pipeline.models import devices
root = torch.backends
def show():
    print(root.cudnn.conv.fp32_precision, root.cuda.matmul.fp32_precision, root.mkldnn.matmul.fp32_precision)
for parent in (root, root.cudnn):
    for during in ("none", "tf32"):
        parent.fp32_precision = during
        with devices.full_precision():
            show()
        assert parent.fp32_precision == during
        root.fp32_precision = parent.fp32_precision = "ieee"
        show()
        root.fp32_precision = parent.fp32_precision = "none"
show()
"""


def test_the_caller_can_still_turn_tf32_off_afterwards():
    # Once cuDNN's setting is written it never inherits its default again, so this takes a new process.
    assert outside.python("-c", INHERITING).stdout.splitlines() == ["ieee ieee ieee"] * 8 + ["tf32 none none"]


@pytest.mark.parametrize(("setting", "indices"), [("auto", [0, 1, 2]), ("cuda", [0, 1, 2]), ("cuda:1", [1])])
def test_evaluation_takes_every_gpu_unless_one_is_named(setting, indices, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [place.index for place in devices.choose_all(setting)] == indices


def test_half_precision_needs_instructions_for_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda place: [(8, 0), (6, 1)][place.index])
    gpus = [torch.device("cuda", index) for index in (0, 1)]
    assert [devices.half_precision(gpus[:1]), devices.half_precision(gpus)] == [torch.float16, None]
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    for native, expected in ((True, torch.bfloat16), (False, None)):
        monkeypatch.setattr(torch.cpu, "get_capabilities", partial(dict, avx512_bf16=native))
        assert devices.half_precision([torch.device("cpu")]) == expected


@pytest.mark.parametrize(
    ("capabilities", "indices"),
    [([(7, 0), (7, 5), (8, 9)], [1, 2]), ([(6, 1)], [None]), ([(11, 0), (13, 0)], [1])],
)
def test_a_gpu_that_torch_has_no_kernels_for_is_left_out(capabilities, indices, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "sm_100", "compute_120"])
    assert [place.index for place in devices.choose_all("auto")] == indices
    with pytest.raises(pipeline.InputError, match="no kernels"):
        devices.choose("cuda:0")
