import random
import unicodedata
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from timm.data import ImageNetInfo

from pipeline import InputError
from pipeline.evaluation import classes
from pipeline.evaluation.photos.records import parse_labels
from pipeline.models import labels
from tests.support.photos import DESCRIPTIONS, SYNSETS, UNIQUE

OURS = labels.display_names("imagenet-1k")
SHORT = [name.partition(",")[0] for name in DESCRIPTIONS]


def match(found, model_names, class_names=(), label_set=None, kind="folder"):
    dataset = SimpleNamespace(name="photos", kind=kind, label_set=None)
    return classes.match(
        SimpleNamespace(dataset=dataset, labels=found, class_names=class_names), model_names, label_set
    )


@pytest.mark.parametrize("model_names", [OURS, DESCRIPTIONS, SHORT, SYNSETS], ids=["ours", "full", "short", "synsets"])
@pytest.mark.parametrize("class_names", [UNIQUE, SHORT, SYNSETS], ids=["full", "short", "synsets"])
def test_all_of_imagenet_matches_however_each_side_spells_it(model_names, class_names):
    assert list(match(range(1000), model_names, class_names).outputs.values()) == list(range(1000))


@given(st.integers())
def test_a_shuffled_hundred_keep_their_true_outputs(seed):
    chosen = random.Random(seed).sample(range(1000), 100)
    found = match(range(100), OURS, [SYNSETS[index] for index in chosen])
    assert (list(found.outputs.values()), found.by) == (chosen, "synset")


def test_an_imagenet_heads_own_names_match_in_any_order():
    found = parse_labels(OURS)
    outputs = match(sorted(found.values()), OURS, label_set="imagenet-1k").outputs
    assert [outputs[found[name]] for name in OURS] == list(range(1000))


def test_a_model_in_another_order_is_followed():
    assert match(["n01440764", "goldfish"], OURS[::-1]).outputs == {"n01440764": 999, "goldfish": 998}


def test_two_swapped_labels_are_believed_and_not_repaired():
    assert match(["n01440764"], [DESCRIPTIONS[1], DESCRIPTIONS[0], *DESCRIPTIONS[2:]]).outputs == {"n01440764": 1}


def test_a_background_class_shifts_every_output():
    assert match(SYNSETS, ["background", *DESCRIPTIONS]).outputs == {synset: n + 1 for n, synset in enumerate(SYNSETS)}


def test_names_match_in_any_case_and_with_any_separator():
    found = match(["Great_White-Shark", "tench, Tinca tinca", "crane (n03126707)"], OURS)
    assert (list(found.outputs.values()), found.by) == ([2, 0, 517], "name")


def test_own_classes_match_by_name_and_not_by_place():
    assert match([0, 1], ["Rust", "leaf blight", "healthy"], ["healthy", "Leaf_Blight"]).outputs == {0: 2, 1: 1}
    assert match([7], ["9", "8", "7"]).outputs == {7: 2}


NEAR = ["A", "a", "A-", "A+", "apple", "apple, green", "Jaguar", "jaguar", "tench", "Tench", "a b", "a_b", "7", "007"]


@given(
    st.lists(
        st.sampled_from(NEAR) | st.text("aA-_, é0", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True
    )
)
def test_a_models_own_names_match_themselves(names):
    found = parse_labels(names)
    outputs = match(list(found.values()), names).outputs
    assert [outputs[found[name]] for name in names] == list(range(len(names)))


@pytest.mark.parametrize(
    ("name", "model_names", "output"),
    [
        ("a-", ["A", "A-"], 1),
        ("Apple", ["apple, green", "apple"], 1),
        ("apple", ["pear", "apple, green"], 1),
        (unicodedata.normalize("NFD", "café"), ["cafe", "Café"], 1),
        ("café", ["cafe", unicodedata.normalize("NFD", "café")], 1),
        (0, ["00001", "00000"], 1),
    ],
)
def test_the_closest_spelling_wins(name, model_names, output):
    assert match([name], model_names).outputs == {name: output}


def test_a_shards_number_counts_only_where_index_and_name_agree():
    assert match([0, 1], ["00", "01"], kind="parquet").outputs == {0: 0, 1: 1}
    with pytest.raises(InputError, match="bare indices"):
        match([0, 1], ["1", "0"], kind="parquet")


def test_a_22k_head_is_matched_by_synset_and_lacks_one_class():
    found = match(SYNSETS, labels.display_names("imagenet-22k"))
    theirs = ImageNetInfo("imagenet-22k").label_names()
    assert list(found.missing) == ["n04399382"]
    assert all(theirs[output] == synset for synset, output in found.outputs.items() if synset not in found.missing)


@pytest.mark.parametrize(
    ("found", "model_names", "cause"),
    [
        (["crane"], OURS, "could be any of"),
        (["maillot", "tench"], DESCRIPTIONS, "could be any of"),
        (["n02012849"], DESCRIPTIONS[::-1], "not among the model's"),  # which of its two cranes is unknown
        (["goldfsh"], OURS, "the nearest is goldfish"),
        (["tench", "unicorn"], OURS, "1 of the classes"),
        (["A-"], ["A", "B"], "not among the model's"),
        (["apple, red"], ["apple, green"], "not among the model's"),
        (["AB"], ["Ab", "aB"], "could be any of"),
        ([0, 1], OURS, "bare indices"),
        (["n01440764"], [f"LABEL_{n}" for n in range(1000)], "give --labels"),
    ],
)
def test_a_doubtful_match_is_refused(found, model_names, cause):
    with pytest.raises(InputError, match=cause):
        match(found, model_names)
