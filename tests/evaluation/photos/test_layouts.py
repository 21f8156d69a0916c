"""Class folders, zip files and `save_to_disk` folders, with the `datasets` library as the oracle."""

import io
import os
import shutil
import zipfile
from pathlib import Path

import datasets
import pytest

from pipeline import InputError
from pipeline.core import limits
from tests.support import micro, outside, photos, shards

TENCH = "n01440764"
CLASSES = ("cat", "dog")


def zipped(files, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def named(*patterns):
    """Files that hold their own names. `{}` stands for each class."""
    return {name: os.fsencode(name) for pattern in patterns for name in map(pattern.format, CLASSES)}


def card(**splits):
    files = "".join(f"  - split: {split}\n    path: {glob}\n" for split, glob in splits.items())
    return {"README.md": f"---\nconfigs:\n- config_name: default\n  data_files:\n{files}---\n".encode()}


METADATA = b"file_name,label\na.jpg,dog\nmore/b.jpg,cat\n"
LAYOUTS = {
    "wrapped": named("data/{}/1.jpg"),
    "in parts": named("part1/{}/1.jpg", "part2/{}/1.jpg"),
    "under groups": named("pets/{}/1.jpg", "birds/owl/1.jpg"),
    "longer split names": named("train_images/{}/1.jpg", "val_images/{}/1.jpg", "my-test-2/{}/1.jpg"),
    "doubled": named("seg_train/seg_train/{}/1.jpg", "seg_test/seg_test/{}/1.jpg"),
    "numbered splits": named("test1/{}/1.jpg", "test2/{}/1.jpg", "training/{}/1.jpg"),
    "eval": named("train/{}/1.jpg", "evaluation/{}/1.jpg"),
    "wrapped within": named("train/images/{}/1.jpg", "valid/images/{}/1.jpg"),
    "strays": named("train/{}/1.jpg", "test/{}/1.jpg", "preview.png", "docs/plot.png"),
    "splits in file names": named("{}/train_1.jpg", "{}/test_1.jpg"),
    "declared": named("images/{}/1.jpg", "other/{}/1.jpg") | card(test="images/**"),
    "declared twice": named("a/{}/1.jpg", "b/{}/1.jpg") | card(train="a/**", validation="b/**"),
    "zip files": {f"{split}.zip": zipped(named(f"{split}/{{}}/1.jpg")) for split in ("train", "test")},
    "one zip file": {"photos.zip": zipped(named("{}/1.jpg") | {"__MACOSX/cat/._1.jpg": b""})},
    "metadata": named("train/a.jpg", "train/more/b.jpg", "test/a.jpg", "test/more/b.jpg")
    | {"train/metadata.csv": METADATA, "test/metadata.csv": METADATA},
    "metadata over folders": named("{}/1.jpg")
    | {"metadata.jsonl": b'{"file_name": "cat/1.jpg", "label": "owl"}\n{"file_name": "dog/1.jpg", "label": "hen"}\n'},
    "metadata in a zip file": {"test.zip": zipped(named("a.jpg", "more/b.jpg") | {"metadata.csv": METADATA})},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_and_classes_are_those_that_datasets_finds(layout, listed, tmp_path):
    folder = photos.write(tmp_path / "photos", LAYOUTS[layout])
    unpacked = shutil.copytree(folder, tmp_path / "unpacked")  # `datasets` fails on class folders within a zip file.
    for archive in list(unpacked.glob("*.zip")):
        shutil.unpack_archive(archive, unpacked / archive.stem)
        archive.unlink()
    theirs = datasets.load_dataset(str(unpacked), cache_dir=str(tmp_path / "theirs"))
    for split, rows in theirs.items():
        rows, names = rows.cast_column("image", datasets.Image(decode=False)), rows.features["label"]
        expected = {}
        for row in rows:
            label = names.int2str(row["label"]) if hasattr(names, "names") else row["label"]
            expected[Path(row["image"]["path"]).read_bytes()] = label
        # `datasets` calls photos without a split "train".
        has_splits = list(theirs) != ["train"]
        ours = listed(folder, split=split if has_splits else None)
        assert ours.by_content == expected
        assert ours.dataset.training == (has_splits and split == "train")
    assert not listed(folder).dataset.training


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["{}/images/1.jpg"], ()),
        (["data/{}/images/1.jpg"], ()),
        (["{}/1.jpg", "{}/more/2.jpg"], ()),
        (["{}/day/1.jpg", "{}/night/1.jpg"], CLASSES),
        (["val/{}/day/1.jpg", "val/{}/night/1.jpg"], CLASSES),
        (["old/{}/1.jpg", "new/extra/{}/1.jpg"], CLASSES),
    ],
)
def test_folders_within_a_class_belong_to_it(patterns, names, listed, tmp_path):
    found = listed(photos.write(tmp_path / "photos", named(*patterns)), names)
    assert found.by_content == {name: "cat" if b"cat" in name else "dog" for name in named(*patterns).values()}


def test_a_synset_is_the_class_at_any_depth(listed, tmp_path):
    files = named(f"data/{TENCH}/{{}}/1.jpg")
    assert set(listed(photos.write(tmp_path / "photos", files)).by_content.values()) == {TENCH}


def test_classes_that_sound_like_splits_stay_classes(listed, tmp_path):
    for n, inner in enumerate(("", "images/")):
        files = named(f"bullet_train/{inner}1.jpg", f"test_tube/{inner}1.jpg", f"{{}}/{inner}1.jpg")
        found = listed(photos.write(tmp_path / str(n), files))
        assert (set(found.by_content.values()), found.dataset.split) == ({"bullet_train", "test_tube", *CLASSES}, None)


@pytest.mark.parametrize("pattern", ["{{}}/{}/1.jpg", "training/{}/{{}}/1.jpg", "train_test_split/{}/{{}}/1.jpg"])
def test_a_split_is_found_above_or_below_the_classes(pattern, listed, tmp_path):
    found = listed(photos.write(tmp_path / "photos", named(pattern.format("train"), pattern.format("val"))))
    assert found.by_content == dict(zip(named(pattern.format("val")).values(), CLASSES, strict=True))


TABLE = b"file_name,label\na.jpg,cat\n"
SHARD = shards.parquet([b"a"], ["cat"])


@pytest.mark.parametrize(
    ("files", "given", "split", "training"),
    [
        (named("train/{}/1.jpg", "val/{}/1.jpg"), "", "train", True),
        (named("train/{}/1.jpg", "val/{}/1.jpg"), "", None, False),
        (named("train/{}/1.jpg", "preview.png"), "", None, True),
        (named("train/{}/1.jpg"), "train", None, True),
        (named("TrainingSet/{}/1.jpg"), "TrainingSet", None, True),
        (named("train/images/{}/1.jpg"), "train/images", None, True),
        (named(f"train/{TENCH}/1.jpg"), f"train/{TENCH}", None, True),
        (named("train_small/{}/1.jpg", "val/{}/1.jpg"), "", "train_small", True),
        (named("trainval/{}/1.jpg"), "", None, True),
        (named("{}/train_1.jpg"), "", None, True),
        (named("train/1.jpg", "car/1.jpg"), "", None, False),
        (named("training/photos/{}/1.jpg"), "training/photos", None, False),
        (named("trains/{}/1.jpg"), "trains", None, False),
        (named("a/{}/1.jpg") | card(train="a/**"), "", None, True),
        ({"train.zip": zipped(named("{}/1.jpg"))}, "train.zip", None, True),
        ({"train-0000.parquet": SHARD}, "train-0000.parquet", None, True),
        ({"train/0000.parquet": SHARD}, "train/0000.parquet", None, True),
        (named("a.jpg") | {"train.csv": TABLE}, "train.csv", None, True),
        (named("a.jpg") | {"trainLabels.csv": TABLE}, "", None, True),
        (named("train/a.jpg") | {"labels.csv": TABLE}, "labels.csv", None, True),
        (named("train/a.jpg") | {"train/metadata.csv": TABLE}, "train/metadata.csv", None, True),
        (named("train/a.jpg") | {"val.csv": TABLE}, "val.csv", None, False),
        (named("train/a.jpg") | {"fold0.csv": TABLE}, "fold0.csv", None, False),
    ],
)
def test_training_photos_are_known_however_they_are_reached(files, given, split, training, listed, tmp_path):
    dataset = listed(photos.write(tmp_path / "data", files) / given, split=split).dataset
    assert (dataset.training, "training photos" in dataset.note, "unknown" in dataset.note) == (
        training,
        training,
        not training,
    )


def test_a_training_split_on_the_hub_is_known(listed, hub):
    hub.add("datasets/team/photos", {"data/train-00000-of-00001.parquet": SHARD})
    assert listed("team/photos").dataset.training


def test_of_zip_files_on_the_hub_only_the_splits_own_is_downloaded(listed, hub):
    hub.add("datasets/team/photos", LAYOUTS["zip files"])
    assert listed("team/photos").by_content == {b"test/cat/1.jpg": "cat", b"test/dog/1.jpg": "dog"}
    assert list(hub.sent) == ["test.zip"]


def saved(folder, labels, feature, splits=("train", "test")):
    features = datasets.Features({"image": datasets.Image(decode=False), "labels": feature})
    parts = {}
    for split in splits:
        images = [{"bytes": f"{split}{n}".encode(), "path": f"/home/someone/{n}.jpg"} for n in range(len(labels))]
        parts[split] = datasets.Dataset.from_dict({"image": images, "labels": labels}, features)
    datasets.DatasetDict(parts).save_to_disk(folder, num_shards=dict.fromkeys(splits, 2))
    return parts


def test_a_saved_dataset_is_read_whole_or_by_its_splits_folder(listed, tmp_path):
    saved(tmp_path / "saved", [1, 0, 1], datasets.ClassLabel(names=["cat", "dog"]), ("train", "test", "night"))
    datasets.load_from_disk(tmp_path / "saved")["test"].map(lambda row: row)  # leaves a cache file among the shards
    expected = {b"test0": "dog", b"test1": "cat", b"test2": "dog"}
    assert listed(tmp_path / "saved").by_content == listed(tmp_path / "saved" / "test").by_content == expected
    assert b"night0" in listed(tmp_path / "saved", split="night").by_content
    assert listed(tmp_path / "saved" / "train").dataset.training


@pytest.mark.parametrize("kind", ["arrow", "parquet", "hub"])
@pytest.mark.parametrize(
    ("labels", "item", "expected"),
    [
        ([[0, 2], [], [1], [1]], datasets.ClassLabel(names=["a", "b", "c"]), [{"a", "c"}, set(), {"b"}, {"b"}]),
        ([["a", "c"], ["b"]], datasets.Value("string"), [{"a", "c"}, {"b"}]),
        ([[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]], datasets.Value("float32"), [{0, 2}, {1}]),
    ],
    ids=["classes", "names", "multi-hot"],
)
def test_a_column_of_lists_is_multi_label(kind, labels, item, expected, listed, hub, tmp_path):
    where, rows = tmp_path / "saved", saved(tmp_path / "saved", labels, datasets.List(item))["test"]
    if kind != "arrow":
        rows.to_parquet(where := tmp_path / "test.parquet")
    if kind == "hub":
        hub.add("datasets/team/photos", {"test.parquet": where.read_bytes()})
        where = "team/photos"
    assert listed(where).by_content == {b"test%d" % n: found for n, found in enumerate(expected)}


def test_zip_arrow_and_table_score_as_the_folder_does(evaluate, photo_folder, labelled, tmp_path):
    files = {f"{synset}/{n}.jpg": image for n, (image, synset) in enumerate(zip(*labelled, strict=True))}
    (tmp_path / "test.zip").write_bytes(zipped(files))
    columns = {"image": [{"bytes": image, "path": None} for image in labelled[0]], "label": labelled[1]}
    datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / "saved")
    flat = photos.write(tmp_path / "flat", {f"images/{n}.jpg": image for n, image in enumerate(labelled[0])})
    (flat / "val.csv").write_text("id,label\n" + "".join(f"{n},{synset}\n" for n, synset in enumerate(labelled[1])))
    expected = evaluate(photo_folder).json["fingerprint"]
    for where in ("test.zip", "saved", "flat/val.csv"):
        run = evaluate(tmp_path / where)
        assert (run.counts, run.json["fingerprint"]) == ([12, 6, 9], expected)


def test_a_zip_file_from_macos_or_windows_keeps_its_names(listed, tmp_path):
    content = zipped({"cafXX/1.jpg": b"1", "tea\\2.jpg": b"2", "tea/cafY.jpg": b"3"})
    (tmp_path / "a.zip").write_bytes(content.replace(b"cafXX", "café".encode()).replace(b"cafY", b"caf\xe9"))
    assert listed(tmp_path / "a.zip").by_content == {b"1": "café", b"2": "tea", b"3": "tea"}


def test_a_file_name_in_latin_1_is_scored(evaluate, tmp_path):
    folder = photos.write(tmp_path / "old", {os.fsdecode(f"{TENCH}/café.jpg".encode("latin-1")): photos.encoded(0)})
    for _ in ("fresh", "cached"):
        assert [row["photo"] for row in evaluate(folder).rows] == [rf"{TENCH}/caf\xe9.jpg"]


def test_a_link_to_a_folder_above_is_not_followed(listed, tmp_path):
    folder = photos.write(tmp_path / "photos", named("{}/1.jpg"))
    (folder / "cat" / "all").symlink_to(folder)
    assert len(listed(folder).photos) == 2


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({os.fsdecode(b"caf\xe9/1.jpg"): b""}, r"class folder caf\xe9 is not UTF-8"),
        (named("train/1.jpg", "test/1.jpg"), "test/1.jpg has no class"),
        ({"a.zip": zipped(named("{}/1.jpg"))[:-30]}, "Cannot read a.zip"),
        ({"a.zip": zipped({"cat/1.jpg": b"intact"}, zipfile.ZIP_STORED).replace(b"intact", b"broken")}, "Bad CRC"),
        ({"a.zip": zipped({"notes.txt": b""})}, "holds no photos"),
        ({"a.arrow": b"not arrow"}, "Cannot read a.arrow"),
    ],
)
def test_a_bad_layout_is_refused_with_the_cause(files, cause, listed, tmp_path):
    with pytest.raises(InputError) as refusal:
        listed(photos.write(tmp_path / "bad", files))
    assert cause in str(refusal.value)


def test_a_zip_file_that_unpacks_too_far_is_refused(listed, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("cat/1.jpg", bytes(210_000_000))
    with pytest.raises(InputError, match=limits.TOO_DENSE):
        listed(tmp_path / "a.zip")


def test_folders_tables_and_zip_files_are_listed_without_slow_imports(tmp_path):
    files = named("a/{}/1.jpg", "b/a.jpg") | {"b/val.csv": TABLE, "c.zip": zipped(named("{}/1.jpg"))}
    script = """
import sys
from pipeline.core.cache import Cache
from pipeline.evaluation.photos import catalog, fitting, readers
from pipeline.recipe import Evaluate
for name in ("a", "b", "c.zip"):
    print(len(readers.loose_photos(catalog.locate(Evaluate(dataset=name), Cache()))))
print(*sys.modules.keys() & {"datasets", "pyarrow", "pandas", "torch"})
"""
    assert outside.python("-c", script, cwd=photos.write(Path(tmp_path, "all"), files)).stdout.split() == [
        "2",
        "1",
        "2",
    ]


def test_run_and_evaluate_let_the_models_classes_choose_the_level_of_folders(cli, evaluate, tmp_path):
    files = {
        f"{name}/{time}/1.jpg": photos.encoded(len(name + time))
        for name in ("tench", "goldfish")
        for time in ("day", "night")
    }
    folder = photos.write(tmp_path / "nested", files)
    assert [row["label"] for row in evaluate(folder).rows] == ["1", "1", "0", "0"]
    assert cli(micro.NAME, "--dataset", folder).json["evaluate"]["classes"] == 2
