import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pipeline.evaluation.inference import winograd


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 5)] * 3), st.integers(1, 13), st.integers(1, 13), st.booleans())
def test_it_is_the_convolution_for_any_size(counts, height, width, has_bias):
    (photos, channels, filters), random = counts, torch.Generator().manual_seed(height)
    x, weight, bias = (
        torch.randn(shape, generator=random)
        for shape in ((photos, channels, height, width), (filters, channels, 3, 3), (filters,))
    )
    exact = torch.conv2d(x.double(), weight.double(), bias.double() * has_bias, padding=1)
    got = winograd.convolution(weight, bias if has_bias else None)(x)
    torch.testing.assert_close(got.double(), exact, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "other",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"kernel_size": 5}],
)
def test_it_takes_only_the_plain_convolution(other, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    plain = {"kernel_size": 3, "padding": 1}
    assert [winograd.suits(nn.Conv2d(64, 64, **given)) for given in (plain, plain | other)] == [True, False]
