"""PyTorch's exporter within somebody else's program."""

import logging

import pytest
import torch

from pipeline.core.errors import MachineError
from pipeline.models import devices
from pipeline.targets.base import ExportError
from pipeline.targets.shared import capture

PIXELS = torch.ones(2, 3, 4, 4)


def test_a_failure_names_its_cause_and_prints_nothing(capfd, caplog):
    with pytest.raises(ExportError, match=r"^PyTorch's exporter says .*data-dependent"):
        capture.program(capture.PlainModel(lambda x: x if x.sum() > 0 else -x), PIXELS)
    assert capfd.readouterr() == ("", "")
    logging.getLogger("theirs").warning("heard again")
    assert caplog.messages[-1] == "heard again"


def test_a_lack_of_memory_is_no_verdict_on_the_model():
    def exhausted(x):
        raise MemoryError

    with pytest.raises(MachineError, match="out of memory"):
        capture.program(capture.PlainModel(exhausted), PIXELS)


def test_cudnn_keeps_its_precision():
    cudnn = torch.backends.cudnn
    before = (cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
    with devices.full_precision():
        capture.program(capture.PlainModel(torch.nn.ReLU()), PIXELS)
        assert cudnn.conv.fp32_precision == "ieee"
    assert (cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before
