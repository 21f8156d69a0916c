"""A pass in little memory gives the values of an ordinary one, and holds no attention's scores all at once."""

import pytest
import torch
from timm.models.vision_transformer_sam import Attention
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.checks import memory, tracing
from tests.support import micro

HEADS, SIDE = 4, 40
SCORES = SIDE**4  # of one head


class Largest(TorchDispatchMode):
    """This mode notes the bytes of the largest tensor that any kernel makes."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if isinstance(result := func(*args, **kwargs or {}), torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(memory, "LARGE_BIAS", 1000)
    torch.manual_seed(0)


def test_long_attention_holds_the_scores_of_one_head():
    model = micro.randomise(Attention(16, HEADS, use_rel_pos=True, input_size=(SIDE, SIDE)))
    x = torch.randn(1, SIDE, SIDE, 16)
    with torch.no_grad():
        with Largest() as ordinary:
            expected = model(x).flatten()
        with Largest() as lean:
            actual = tracing.forward(model, x)
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)
    assert (ordinary.size, lean.size) == (4 * SCORES * HEADS, 4 * SCORES)


@pytest.mark.parametrize(("heads", "biases"), [((5,), (5,)), ((5,), (1,)), ((5, 5), (5,)), ((3, 2), (3, 2))])
def test_attention_keeps_its_bias_and_settings(heads, biases):
    (q, k, v), a, b = torch.randn(3, *heads, 50, 8), torch.randn(*biases, 50, 1), torch.randn(*biases, 1, 50)
    with memory.LittleMemory():
        actual = F.scaled_dot_product_attention(q, k, v, attn_mask=a + b, scale=0.7)
    expected = F.scaled_dot_product_attention(q, k, v, attn_mask=a + b, scale=0.7)
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)


def change_a_term(total, term):
    term.zero_()
    return total * 1


def change_a_view_and_attend(total, term):
    total.reshape(2, -1).mul_(2)
    return F.scaled_dot_product_attention(term, term, term, attn_mask=total)


@pytest.mark.parametrize(
    "use",
    [
        lambda total, term: total.softmax(-1),
        lambda total, term: total.reshape(-1, 10) + 1,
        lambda total, term: torch.cat([total, total.reshape(2, 50, 50)]),
        lambda total, term: torch.mul(term, other=total),
        change_a_term,
        change_a_view_and_attend,
    ],
)
def test_a_deferred_sum_is_an_ordinary_one_to_any_other_use(use):
    a, b = torch.randn(2, 50, 1), torch.randn(2, 1, 50)
    with memory.LittleMemory():
        term = a.clone()
        with Largest() as adding:
            total = term + b
        actual = use(total, term)
    assert adding.size == a.nbytes
    torch.testing.assert_close(actual, use(a + b, a), rtol=1e-6, atol=1e-6)


def test_freed_memory_is_returned_only_before_a_large_feature_map(monkeypatch):
    calls = []
    monkeypatch.setattr(memory, "_malloc_trim", calls.append)
    for values, expected in ((100, []), (memory.LARGE_MAP // 4 + 1, [0])):
        tracing.forward(torch.nn.Linear(1, 1), torch.ones(1, values, 1))
        assert calls == expected
