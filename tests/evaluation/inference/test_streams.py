from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.evaluation.inference import machine
from pipeline.evaluation.inference.engines import Engine
from pipeline.evaluation.inference.streams import Streams
from pipeline.models import devices

CPU = torch.device("cpu")


def identify(forwards, count, cores=2):
    """Photo n has the answer n."""
    streams = Streams(list(forwards), cores, (3, 224, 224), count)
    answers = streams.answers(
        Engine("test", "fp32", forwards), lambda part, _: torch.eye(1000)[part], range(count), np.arange(count), int
    )
    assert answers["top"][:, 0].tolist() == list(range(count))
    assert answers["in_top5"].all()


@given(st.integers(1, 70), st.integers(1, 20))
def test_answers_keep_their_order_and_batches_their_size(count, cores):
    sizes = set()
    identify({CPU: lambda x: sizes.add(len(x)) or x}, count, cores)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    "full",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_every_gpu_works_and_a_full_one_gets_smaller_batches(full, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda place: SimpleNamespace(total_memory=16 * 10**9))
    monkeypatch.setattr(torch.cuda, "Stream", lambda place: place)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    tried = {torch.device("cuda", index): [] for index in range(3)}

    def on(place):
        def forward(x):
            tried[place].append(len(x))
            if len(x) > 25:
                raise full
            return x

        return forward

    identify({place: on(place) for place in tried}, 1000)
    assert [sizes[-1] for sizes in tried.values()] == [20] * 3
    assert max(map(max, tried.values())) == 80


def test_no_room_for_one_photo_is_a_clear_error_and_other_faults_are_not_retried():
    def failing(message):
        def forward(x):
            raise RuntimeError(message)

        return {CPU: forward}

    with pytest.raises(pipeline.InputError, match="out of memory"), devices.full_precision():
        identify(failing("DefaultCPUAllocator: can't allocate memory"), 9)
    with pytest.raises(RuntimeError, match="other"), devices.full_precision():
        identify(failing("other"), 9)


@given(st.integers(1, 512), st.integers(10**8, 10**12), st.integers(1, 4096**2))
def test_a_cpu_layout_stays_within_the_machine(cores, memory, area):
    streams, threads, batch = machine.on_cpu(cores, memory, area)
    assert cores / 2 <= streams * threads <= cores
    assert streams <= max(1, memory / 1e9)
    assert batch >= 1


@pytest.mark.parametrize(("limit", "memory", "decoders"), [("1000000000\n", 1e9, 2), ("max\n", 64e9, 15)])
def test_a_containers_memory_limit_counts(limit, memory, decoders, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(machine, "_MEMORY_LIMITS", [tmp_path / "absent", tmp_path / "memory.max"])
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=64_000_000_000))
    monkeypatch.setattr(machine, "cores", lambda: 16)
    assert (machine.memory(), machine.decoders()) == (memory, decoders)
