"""Datasets on which a plain count of right answers would mislead."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.release import card_text
from tests.support import micro, photos, shards

IMAGES = [photos.encoded(seed) for seed in range(400, 700)]


@pytest.fixture(scope="module")
def best(micro_release):
    return [rank[0] for rank in photos.plain_loop(micro_release, IMAGES)]


def card_of(run):
    return card_text.split(Path(run.json["folder"], "README.md").read_bytes())


@pytest.mark.parametrize("layout", ["folder", "parquet", "tar"])
def test_the_headline_is_the_whole_splits_whatever_its_class_sizes(layout, evaluate, hub, best):
    """The model is right on two small classes, and always wrong on a large one that fills most of the shards."""
    small = sorted(set(best), key=best.count)[-2:]
    wrong = next(n for n in range(1000) if n not in best)
    right = [n for label in small for n in range(300) if best[n] == label and best[:n].count(label) < 15]
    rows = [(IMAGES[n], small.index(best[n])) for n in right] + [(IMAGES[n], 2) for n in range(300) if n not in right]
    names, parts = [photos.SYNSETS[n] for n in (*small, wrong)], [rows[n : n + 50] for n in range(0, 300, 50)]
    if layout == "folder":
        dataset = photos.write(Path("val"), {f"{names[label]}/{n}.jpg": image for n, (image, label) in enumerate(rows)})
    else:
        files = {"README.md": shards.card("test", names)}
        for number, part in enumerate(parts):
            samples = [{f"{n}.jpg": image, f"{n}.cls": label} for n, (image, label) in enumerate(part)]
            content = shards.tar(*samples) if layout == "tar" else shards.parquet(*zip(*part, strict=True), names)
            files[f"data/test-{number}.{layout}"] = content
        hub.add(f"datasets/{(dataset := 'team/skewed')}", files)
    run = evaluate(dataset, "--limit", 45)
    score, whole = run.json, 100 * len(right) / 300
    assert score["top1_correct"] / 45 > 0.35
    assert score["top1"] == pytest.approx(whole, abs=1.5)
    assert score["metrics"]["balanced_top1"] == pytest.approx(200 / 3, abs=1e-3)
    weights = [(float(row["weight"]), row["top1"] == row["label"]) for row in run.rows]
    assert score["top1"] == pytest.approx(
        100 * sum(w for w, hit in weights if hit) / sum(w for w, _ in weights), abs=1e-3
    )


def resaved(image, number):
    Image.open(io.BytesIO(image)).save(stream := io.BytesIO(), "PNG", dpi=(number + 1, 1))
    return stream.getvalue()


@pytest.mark.parametrize("copy", [lambda image, number: image, resaved], ids=["same bytes", "same pixels"])
def test_copies_count_once_and_back_no_claim(copy, cli, hub, token, best, claims_ten):
    files = {f"{photos.SYNSETS[best[n % 3]]}/{n}.jpg": copy(IMAGES[n % 3], n) for n in range(30)}
    args = (micro.NAME, "--dataset", photos.write(Path("val"), files), "--config", claims_ten)
    built = cli(*args, "--dry-run")
    counts = [built.json["evaluate"][field] for field in ("images", "available", "copies")]
    assert (counts, built.json["smoke_test"]) == ([3, 3, 27], True)
    assert (cli(*args).status, hub.writes) == (1, [])


def test_another_photo_takes_the_place_of_a_copy(evaluate, hub, best):
    rows = [n % 20 for n in range(40)]
    shard = shards.parquet([IMAGES[n] for n in rows], [photos.SYNSETS[best[n]] for n in rows])
    hub.add("datasets/team/twice", {"test.parquet": shard})
    for dataset in ("team/twice", photos.write(Path("local"), {"test.parquet": shard})):
        run = evaluate(dataset, "--limit", 18)
        assert len({row["sha256"] for row in run.rows}) == run.json["images"] == 18


def test_training_photos_back_no_claim(cli, hub, token, best, claims_ten):
    files = {f"train/{photos.SYNSETS[best[n]]}/{n}.jpg": IMAGES[n] for n in range(12)}
    run = cli(micro.NAME, "--dataset", photos.write(Path("data"), files), "--config", claims_ten)
    card = card_of(run)
    assert (run.status, run.json["evaluate"]["training_photos"], "model-index" in card.metadata) == (0, True, False)
    assert any(line.startswith("**These are training photos") for line in card.lines)
    assert not any("is unknown" in line or line.startswith("| Top-1 accuracy") for line in card.lines)


def test_the_card_says_that_photos_of_16_bits_were_scaled(cli, best):
    files = {f"{photos.SYNSETS[best[n]]}/{n}.jpg": IMAGES[n] for n in range(3)}
    Image.fromarray(np.arange(0, 65536, 16, np.uint16).reshape(64, 64)).save(stream := io.BytesIO(), "PNG")
    run = cli(
        micro.NAME, "--dataset", photos.write(Path("val"), files | {f"{photos.SYNSETS[0]}/deep.png": stream.getvalue()})
    )
    assert any(line.startswith("1 of them have over 8 bits") for line in card_of(run).lines)
