from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from pipeline.evaluation import statistics
from tests.support import micro, photos


def passes(correct, images, classes, expected=81.4):
    score = SimpleNamespace(imagenet_val=True, images=images, classes=classes, top1=100 * correct / images)
    return statistics.gate(score, expected).ok


@given(st.integers(1, 50), st.floats(0.7, 0.9))
def test_on_all_classes_the_gate_is_a_one_sided_test_at_99_percent(per_class, share):
    images = 1000 * per_class
    highest = binomtest(round(images * share), images, alternative="less").proportion_ci(0.99, "wilson").high
    expected = (100 * highest - 0.02, 100 * highest + 0.02)
    assert [passes(round(images * share), images, 1000, percent) for percent in expected] == [True, False]


@pytest.mark.parametrize(("classes", "per_class"), [(1000, 1), (100, 10), (100, 50), (10, 50)])
def test_a_sound_model_rarely_fails_whichever_classes_are_drawn(classes, per_class):
    random = np.random.default_rng(0)
    accuracies = random.beta(4.884, 1.116, (1000, classes))  # 81.4%, scattered by 15 points
    failures = sum(not passes(n, classes * per_class, classes) for n in random.binomial(per_class, accuracies).sum(1))
    assert failures <= 20


def test_the_gate_stops_a_release_on_imagenet_val_only(cli, evaluate, hub, token, labelled, photo_folder, claims_ten):
    images, synsets = labelled
    val = photos.write(Path("val"), {f"{synsets[n]}/ILSVRC2012_val_{n:08}.JPEG": images[n] for n in range(12)})
    args = (micro.NAME, "--config", claims_ten, "--expect-top1")
    for _ in range(2):  # also from the cache
        run = cli(*args, 90, "--dataset", val)
        assert (run.status, run.json["gate"]["ok"], run.json["evaluate"]["top1"]) == (1, False, 50)
        assert (hub.writes, Path("releases").exists()) == ([], False)
    alone = evaluate(val, "--expect-top1", 90)
    assert (alone.status, alone.json["ok"], alone.counts) == (1, False, [12, 6, 9])

    other = cli(*args, 90, "--dataset", photo_folder)
    assert (other.status, other.json["gate"]["ok"], "not applied" in other.stderr) == (0, None, True)
    near = cli(*args, 70, "--dataset", val)
    assert (near.status, near.json["gate"]["ok"]) == (0, True)
    assert "is 70.0%, and this score is not significantly" in Path(near.json["folder"], "README.md").read_text()


def test_the_card_shows_the_plot_and_the_worst_classes(cli, micro_release, photo_folder):
    images = [photos.encoded(seed) for seed in range(30)]
    best = [rank[0] for rank in photos.plain_loop(micro_release, images)]
    files = {f"{photos.SYNSETS[best[n] if n < 20 else 0]}/{n}.jpg": images[n] for n in range(30)}
    for dataset, shown in ((photo_folder, False), (photos.write(Path("weak"), files), True)):
        folder = Path(cli(micro.NAME, "--dataset", dataset).json["folder"])
        card = (folder / "README.md").read_text()
        assert "](accuracy.png)" in card
        assert ("| tench, Tinca tinca | 0 of 10 | 0% to 28% |" in card) == ("fare worst" in card) == shown
        with Image.open(folder / "accuracy.png") as plot:
            assert plot.height < 400
