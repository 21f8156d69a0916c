"""Small networks that pnnx gets wrong by itself, in ncnn's runtime against PyTorch."""

import math

import pytest
import torch
from torch.nn import functional

from pipeline.models.plain import PlainModel
from pipeline.targets import ncnn

PIXELS = torch.randn(2, 3, 8, 12, generator=torch.Generator().manual_seed(0))


def attention_in_windows(x):
    windows = x.reshape(-1, 3, 2, 4, 2, 6).permute(1, 0, 2, 4, 3, 5).reshape(3, -1, 4, 6)
    query, key, value = functional.layer_norm(windows, [6]).unbind()
    return ((query @ key.mT).softmax(-1) @ value).reshape(len(x), -1)


NETWORKS = {
    "a mean over one axis": lambda x: x.mean(2),
    "a sum over one axis": lambda x: x.sum(-1, keepdim=True),
    "pooling with the channels last": lambda x: functional.adaptive_avg_pool2d(
        x.permute(0, 3, 2, 1).contiguous().permute(0, 3, 1, 2), 1
    ),
    "padding with infinity": lambda x: functional.max_pool2d(
        functional.pad(x - 9, (0, 1, 0, 1), value=-math.inf), 3, 2
    ),
    "six axes": lambda x: x.reshape(-1, 3, 4, 2, 4, 3).permute(0, 1, 3, 5, 2, 4).reshape(-1, 3, 6, 16),
    "every second value of an odd number": lambda x: x[:, :, 1::2, 3::2],
    "attention in windows that are folded into the batch": attention_in_windows,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_ncnn_computes_what_pytorch_does(name, tmp_path):
    torch.manual_seed(0)
    first = torch.nn.Conv2d(3, 3, 1).requires_grad_(False)  # by which pnnx tells the batch from the other axes
    model = PlainModel(lambda x: NETWORKS[name](first(x)))
    (tmp_path / "ncnn").mkdir()
    ncnn.TARGET.write(model, PIXELS, "logits", tmp_path)
    with ncnn.TARGET.opened(tmp_path) as forward:
        torch.testing.assert_close(torch.from_numpy(forward(PIXELS.numpy())), model(PIXELS))
