"""The depthwise convolution in fp64 is held to PyTorch's own."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from pipeline.checks import depthwise, tracing


def pairs(low, high):
    numbers = st.integers(low, high)
    return st.tuples(numbers, numbers)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 2), st.integers(2, 40), st.integers(1, 14), st.integers(1, 14)),
    pairs(1, 5),
    st.tuples(*(st.integers(low, 3) | pairs(low, 3) for low in (1, 0, 1))),
    st.booleans(),
    st.sampled_from([1, 1, 1, 2]),
)
def test_it_equals_pytorchs_convolution_and_refuses_the_same(shape, kernel, geometry, has_bias, multiplier):
    random, channels = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}, shape[1]
    x, weight = torch.randn(shape, **random), torch.randn(multiplier * channels, 1, *kernel, **random)
    arguments = x, weight, torch.randn(len(weight), **random) if has_bias else None, *geometry, channels
    try:
        expected = F.conv2d(*arguments)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            depthwise.conv2d(*arguments)
    else:
        with mock.patch.object(depthwise, "_CACHED_VALUES", 1):  # so that the channels come in several pieces
            torch.testing.assert_close(depthwise.conv2d(*arguments), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("dtype", "by_pytorch"), [(torch.float32, True), (torch.float64, False)])
def test_only_the_fp64_pass_leaves_pytorchs_kernel(dtype, by_pytorch):
    with torch.no_grad(), torch.profiler.profile() as profile:
        tracing.forward(torch.nn.Conv2d(4, 4, 3, groups=4), torch.ones(1, 4, 8, 8, dtype=dtype))
    assert ("aten::conv2d" in {event.name for event in profile.events()}) == by_pytorch
