"""Parquet and webdataset files on this machine."""

import json
import random

import pytest

from tests.support import photos, shards

TENCH = "n01440764"
PHOTO = photos.encoded(0)


def answers(run):
    return sorted((row | {"photo": None} for row in run.rows), key=lambda row: row["sha256"])


def shuffled_names(images, synsets, spell=str):
    names = random.Random(0).sample(photos.SYNSETS, 1000)
    return shards.parquet(images, [names.index(synset) for synset in synsets], [spell(name) for name in names])


def described(synset):
    return photos.UNIQUE[photos.SYNSETS.index(synset)]


def webdataset(label, mode="w", extra=None):
    def make(images, synsets):
        pairs = enumerate(zip(images, synsets, strict=True))
        samples = [{f"./{n}.JPG": image} | {f"./{n}.{k}": v for k, v in label(of).items()} for n, (image, of) in pairs]
        return shards.tar(extra or {}, *samples, mode=mode)

    return make


CONTAINERS = {
    "shuffled synsets.parquet": shuffled_names,
    "shuffled names.parquet": lambda images, synsets: shuffled_names(images, synsets, described),
    "text.PARQUET": lambda images, synsets: shards.parquet(images, synsets, columns=("img", "Class")),
    "cls.tar": webdataset(lambda synset: {"cls": synset}),
    "windows.tar": webdataset(lambda synset: {"cls": f"\ufeff{synset.upper()}\r\n"}, extra={"._0.JPG": b"junk"}),
    "json.tar.gz": webdataset(lambda synset: {"cls": 3, "json": json.dumps({"synset": synset})}, "w:gz"),
    "captioned.tar": webdataset(lambda synset: {"txt": "a tench", "label": described(synset)}),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_folders_predictions(name, evaluate, photo_folder, labelled, tmp_path):
    (tmp_path / name).write_bytes(CONTAINERS[name](*labelled))
    run, folder = evaluate(tmp_path / name), evaluate(photo_folder)
    assert run.counts == [12, 6, 9]
    assert answers(run) == answers(folder)
    assert run.json["fingerprint"] == folder.json["fingerprint"]


def test_rows_sorted_by_class_give_a_balanced_subset(evaluate, tmp_path):
    labels = [n // 8 for n in range(40)]
    images, names = [photos.encoded(n) for n in range(40)], photos.SYNSETS[500:505]
    files = {f"val-{n}.parquet": shards.parquet(images[n : n + 20], labels[n : n + 20], names) for n in (0, 20)}
    run = evaluate(photos.write(tmp_path / "sorted", files | {"train-0.parquet": b"unread"}), "--limit", 10)
    assert sorted(int(row["label"]) for row in run.rows) == sorted([*range(500, 505)] * 2)


@pytest.mark.parametrize("kind", ["parquet", "tar", "folder"])
def test_bare_indices_count_only_once_their_meaning_is_given(kind, evaluate, labelled, tmp_path):
    images, indices = labelled[0], [photos.SYNSETS.index(synset) for synset in labelled[1]]
    files = {
        "parquet": {"a.parquet": shards.parquet(images, indices)},
        "tar": {"a.tar": webdataset(lambda index: {"cls": index})(images, indices)},
        "folder": {f"{indices[n]}/{n}.jpg": image for n, image in enumerate(images)},
    }
    folder = photos.write(tmp_path / "bare", files[kind])
    refused = evaluate(folder)
    assert (refused.status, "bare indices" in refused.stderr) == (2, True)
    assert evaluate(folder, "--dataset-labels", "imagenet-1k").counts == [12, 6, 9]


def test_no_directory_of_the_datasets_author_is_published(evaluate, tmp_path):
    paths = ["/home/someone/a.jpg", r"C:\Users\someone\b.jpg"]
    (tmp_path / "a.parquet").write_bytes(shards.parquet([PHOTO, photos.encoded(1)], [TENCH] * 2, paths=paths))
    assert [row["photo"] for row in evaluate("a.parquet").rows] == ["a.parquet#0:a.jpg", "a.parquet#1:b.jpg"]


TWO = shards.tar({"a.jpg": PHOTO, "a.cls": TENCH}, {"b.jpg": PHOTO, "b.cls": TENCH})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.parquet": shards.parquet([PHOTO] * 2, [0, -1], [TENCH])}, "with -1: 1, such as a.parquet#1"),
        ({"a.parquet": shards.parquet([PHOTO] * 2, [TENCH, None])}, "without a label"),
        ({"a.parquet": shards.parquet([PHOTO, b"<html>"], [TENCH] * 2)}, "Cannot read the photo a.parquet#1"),
        ({"a.parquet": shards.parquet([None], [TENCH], paths=["x.jpg"])}, "Cannot read the photo a.parquet#0:x.jpg"),
        ({"a.parquet": shards.parquet([PHOTO], [TENCH], columns=("image", "note"))}, "no label column"),
        ({"a.parquet": shards.parquet([PHOTO], [0], ["0", "1"])}, "bare indices"),
        ({"a.parquet": shards.parquet([PHOTO], [TENCH])[:-9]}, "Cannot read a.parquet"),
        ({f"{n}.parquet": shards.parquet([PHOTO], [0], [photos.SYNSETS[n]]) for n in (0, 1)}, "classes differently"),
        ({"a.tar": shards.tar({"a.jpg": PHOTO, "a.cls": -1})}, "with -1"),
        ({"a.tar": shards.tar({"a.jpg": PHOTO})}, "without a label"),
        ({"a.tar": shards.tar({"a.jpg": PHOTO, "a.cls": TENCH, "b.cls": TENCH})}, "sample b in a.tar"),
        ({"a.tar": shards.tar({"a.jpg": b"", "a.cls": TENCH})}, "Cannot read the photo a.tar#a"),
        ({"a.tar": shards.tar({"a.jpg": PHOTO, "a.json": "{"})}, "Cannot read a.tar"),
        ({"a.tar": TWO[: TWO.index(b"b.jpg")]}, "cut short"),
        ({"a.tar": shards.tar()}, "holds no photos"),
    ],
)
def test_a_bad_shard_is_refused_with_the_cause(files, cause, evaluate, tmp_path):
    run = evaluate(photos.write(tmp_path / "bad", files))
    assert (run.status, run.json["ok"]) == (2, False)
    assert cause in run.stderr
    assert not (tmp_path / "answers.csv").exists()
