from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pipeline.evaluation.photos.records import Photo
from pipeline.evaluation.photos.subset import balanced, fingerprint, quotas, rank


def sorted_by_class(sizes):
    return [Photo(f"{label}/{n}", 0, 0, f"{label}/{n}", label) for label, size in enumerate(sizes) for n in range(size)]


datasets = st.lists(st.integers(1, 9), min_size=1, max_size=9).map(sorted_by_class)


@given(datasets, st.integers(1, 90), st.integers())
def test_no_class_with_photos_left_is_two_behind(photos, size, seed):
    chosen = balanced(photos, size, seed)
    assert len(set(chosen)) == min(size, len(photos))
    taken, there = Counter(photo.label for photo in chosen), Counter(photo.label for photo in photos)
    assert all(taken[label] == there[label] or taken[label] >= max(taken.values()) - 1 for label in there)


@given(datasets, st.integers(1, 90), st.integers())
def test_the_choice_ignores_order_and_grows_by_adding(photos, size, seed):
    chosen = balanced(photos, size, seed)
    assert chosen == balanced(photos[::-1], size, seed)
    assert set(chosen) <= set(balanced(photos, size + 1, seed))


def test_over_seeds_every_photo_is_about_equally_likely():
    photos = sorted_by_class([4] * 10)
    picks = Counter(photo for seed in range(2000) for photo in balanced(photos, 5, seed))
    assert all(190 < picks[photo] < 310 for photo in photos)  # 250 expected, with a deviation of 15


@given(st.lists(st.lists(st.integers(0, 4), max_size=12), min_size=1, max_size=6), st.integers(1, 20), st.integers())
def test_shards_past_the_quotas_cannot_change_the_choice(labels, size, seed):
    shards = [[Photo(f"s{s}", n, 0, f"s{s}#{n}", label) for n, label in enumerate(row)] for s, row in enumerate(labels)]
    everything, seen = [photo for shard in shards for photo in shard], []
    for number in sorted(range(len(shards)), key=lambda number: rank(seed, f"s{number}")):
        seen += shards[number]
        if not quotas(5, size, seed) - Counter(photo.label for photo in seen):
            break
    assert balanced(seen, size, seed) == balanced(everything, size, seed)


def test_the_fingerprint_follows_content_and_labels_only():
    pairs = [("n1", "aa"), ("n2", "bb")]
    assert fingerprint(pairs) == fingerprint(pairs[::-1])
    assert len({fingerprint(p) for p in (pairs, pairs[:1], pairs * 2, [("n1", "bb"), ("n2", "aa")])}) == 4
