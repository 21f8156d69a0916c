from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline.evaluation.photos.records import Photo
from pipeline.evaluation.photos.subset import Design, draw, fingerprint, quotas, rank


def balanced(photos, size, seed, sizes=None, **design):
    return draw(photos, sizes or Counter(photo.label for photo in photos), Design(size, seed, **design)).photos


def sorted_by_class(sizes):
    return [Photo(f"{label}/{n}", 0, 0, f"{label}/{n}", label) for label, size in enumerate(sizes) for n in range(size)]


datasets = st.lists(st.integers(1, 9), min_size=1, max_size=9).map(sorted_by_class)


@given(datasets, st.integers(1, 90), st.integers())
def test_each_class_gets_half_of_an_equal_share_and_half_of_its_own(photos, size, seed):
    chosen = balanced(photos, size, seed)
    assert len(set(chosen)) == min(size, len(photos))
    taken, there = Counter(photo.label for photo in chosen), Counter(photo.label for photo in photos)
    for label, count in there.items():
        assert taken[label] >= min(count, (size - len(there)) * (1 / len(there) + count / len(photos)) / 2 - 1)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 90), st.integers())
def test_classes_of_one_size_take_turns_and_weigh_the_same(classes, each, size, seed):
    chosen, weights = draw(sorted_by_class([each] * classes), dict.fromkeys(range(classes), each), Design(size, seed))
    taken = [sum(photo.label == label for photo in chosen) for label in range(classes)]
    assert (max(taken) - min(taken) <= 1, len(set(weights.values()))) == (True, 1)


def test_recall_gets_fewer_classes_with_several_photos_each():
    chosen = balanced(sorted_by_class([1] * 30 + [50] * 30), 40, 0, per_class=5)
    assert list(Counter(photo.label for photo in chosen).values()) == [5] * 8


@given(datasets, st.integers(1, 90), st.integers())
def test_the_choice_ignores_order_and_grows_by_adding(photos, size, seed):
    chosen = balanced(photos, size, seed)
    assert chosen == balanced(photos[::-1], size, seed)
    assert set(chosen) <= set(balanced(photos, size + 1, seed))


def test_over_seeds_every_photo_is_about_equally_likely():
    photos = sorted_by_class([4] * 10)
    picks = Counter(photo for seed in range(2000) for photo in balanced(photos, 5, seed))
    assert all(190 < picks[photo] < 310 for photo in photos)  # 250 expected, with a deviation of 15


@given(
    st.lists(st.lists(st.integers(0, 4), max_size=12), min_size=1, max_size=6),
    st.integers(1, 20),
    st.integers(),
    st.sampled_from([1, 5]),
)
def test_shards_past_the_quotas_cannot_change_the_choice(labels, size, seed, per_class):
    shards = [[Photo(f"s{s}", n, 0, f"s{s}#{n}", label) for n, label in enumerate(row)] for s, row in enumerate(labels)]
    everything, seen = [photo for shard in shards for photo in shard], []
    for number in sorted(range(len(shards)), key=lambda number: rank(seed, f"s{number}")):
        seen += shards[number]
        if not quotas(5, Design(size, seed, per_class)) - Counter(photo.label for photo in seen):
            break
    how = {"sizes": dict.fromkeys(range(5), 50), "per_class": per_class, "by_file": True}
    assert balanced(seen, size, seed, **how) == balanced(everything, size, seed, **how)


def test_the_fingerprint_follows_content_and_labels_only():
    pairs = [("n1", "aa"), ("n2", "bb")]
    assert fingerprint(pairs) == fingerprint(pairs[::-1])
    assert len({fingerprint(p) for p in (pairs, pairs[:1], pairs * 2, [("n1", "bb"), ("n2", "aa")])}) == 4
