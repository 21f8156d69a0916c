import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.models.families.rules import Constant, Drop, Join, Rename, RuleError, Split, backward, forward
from pipeline.models.families.structure import NotRepresentableError

RULES = (
    Rename("down.{s+1}.*", "stage.{s}.down.*"),
    Split("block.{s}.{b}.qkv.*", ("l.{b}.{s}.q.*", "l.{b}.{s}.k.*", "l.{b}.{s}.v.*")),
    Drop("block.{s}.{b}.mask", reason="derived"),
)
ROWS = torch.arange(6.0)
numbers = st.integers(0, 120)
leaves = st.sampled_from(["weight", "bias"])
keys = st.builds("down.{}.{}".format, st.integers(1, 120), leaves) | st.builds(
    "block.{}.{}.qkv.{}".format, numbers, numbers, leaves
)


def test_rename_split_and_drop():
    moved = forward(RULES, {"down.10.bias": ROWS, "block.1.2.qkv.weight": ROWS, "block.1.2.mask": ROWS})
    assert {key: tensor.tolist() for key, tensor in moved.items()} == {
        "stage.9.down.bias": [0, 1, 2, 3, 4, 5],
        "l.2.1.q.weight": [0, 1],
        "l.2.1.k.weight": [2, 3],
        "l.2.1.v.weight": [4, 5],
    }


@given(st.lists(keys, unique=True), st.randoms(use_true_random=False))
def test_backward_undoes_forward_in_any_order(names, random):
    source = {name: torch.arange(6.0).reshape(3, 2) + index for index, name in enumerate(names)}
    moved = list(forward(RULES, source).items())
    random.shuffle(moved)
    returned = backward(RULES, dict(moved))
    assert returned.keys() == source.keys()
    assert all(torch.equal(returned[name], source[name]) for name in source)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_joined_tensors_keep_their_order_and_come_apart_again(lengths):
    source = {f"part{n}": torch.arange(length) + 10 * n for n, length in enumerate(lengths)}
    rules = [Join({key: len(tensor) for key, tensor in source.items()}, "whole")]
    moved = forward(rules, dict(reversed(source.items())))
    assert moved["whole"].tolist() == [value for tensor in source.values() for value in tensor.tolist()]
    assert {k: t.tolist() for k, t in backward(rules, moved).items()} == {k: t.tolist() for k, t in source.items()}


def test_a_constant_is_left_out_only_while_it_has_its_value():
    rules = [Constant("bias", "zero", lambda: torch.zeros(6))]
    assert forward(rules, {"bias": torch.zeros(6)}) == {}
    assert backward(rules, {})["bias"].tolist() == [0] * 6
    with pytest.raises(NotRepresentableError, match="its bias is not zero"):
        forward(rules, {"bias": ROWS})


@given(keys, st.integers(0, 20), st.sampled_from(["x", ".", "\n", "٣", "-", " "]))
def test_a_key_with_a_stray_character_is_never_matched(key, position, stray):
    with pytest.raises(RuleError, match="no rules account for"):
        forward(RULES, {key[:position] + stray + key[position:]: ROWS})


@pytest.mark.parametrize(
    ("direction", "rules", "tensors", "message"),
    [
        (forward, RULES, {"down.0.bias": ROWS}, "no rules account for down.0.bias"),
        (forward, RULES, {"down.01.bias": ROWS}, "no rules account for down.01.bias"),
        (forward, RULES, {"block.0.0.qkv.bias": ROWS[:5]}, "do not split into 3"),
        (forward, (Rename("a.*", "b.*"), Drop("a.bias", "")), {"a.bias": ROWS}, "2 rules account for a.bias"),
        (forward, (Rename("a", "c"), Rename("b", "c")), {"a": ROWS, "b": ROWS}, "two tensors map to c"),
        (forward, (Join({"a": 6, "b": 6}, "c"),), {"a": ROWS}, "b is missing"),
        (backward, (Join({"a": 2, "b": 2}, "c"),), {"c": ROWS}, "c has 6 rows, and its parts have 4"),
        (backward, RULES, {"other": ROWS}, "no rules account for other"),
        (backward, RULES, {"l.0.0.q.bias": ROWS, "l.0.0.v.bias": ROWS}, "l.0.0.k.bias is missing"),
        (backward, (Rename("a", "b"), Rename("a", "c")), {"b": ROWS, "c": ROWS}, "two tensors map back to a"),
        (backward, (Split("a", ("b", "c")),), {"b": ROWS[:2], "c": ROWS[2:]}, "differ in shape or type"),
        (backward, (Split("a", ("b", "c")),), {"b": ROWS, "c": ROWS.half()}, "differ in shape or type"),
    ],
)
def test_every_key_is_accounted_for_exactly_once(direction, rules, tensors, message):
    with pytest.raises(RuleError, match=message):
        direction(rules, tensors)
