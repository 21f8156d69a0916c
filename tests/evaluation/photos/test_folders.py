import csv
import io
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from timm.data import ImageNetInfo

from pipeline.core.files import sha256_of
from tests.support import micro, photos

TENCH = "n01440764"


def predictions(run):
    with (Path(run.json["folder"]) / "predictions.csv").open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def counts(run):
    return [run.json["evaluate"][field] for field in ("images", "top1_correct", "top5_correct")]


def test_counts_and_predictions_equal_a_plain_loops(cli, photo_folder, micro_release):
    run = cli(micro.NAME, "--dataset", photo_folder)
    assert counts(run) == [12, 6, 9]
    rows = predictions(run)
    by_hash = {sha256_of(path): path for path in photo_folder.glob("*/*")}
    paths = [by_hash[row["photo"]] for row in rows]
    ranks = photos.plain_loop(micro_release, paths)
    assert [[int(row[f"top{k}"]) for k in range(1, 6)] for row in rows] == [rank[:5] for rank in ranks]
    for row, path in zip(rows, paths, strict=True):
        assert photos.SYNSETS[int(row["label"])] == row["class"] == path.parent.name


def test_limit_and_seed_choose_the_photos(cli, photo_folder):
    runs = [cli(micro.NAME, "--dataset", photo_folder, "--limit", 4, "--seed", seed) for seed in (1, 2)]
    again = cli(micro.NAME, "--dataset", photo_folder, "--limit", 4, "--seed", 1, "--refresh")
    first, second, third = (run.json["evaluate"] for run in (*runs, again))
    assert (first["images"], first["weighted"], first["available"]) == (4, True, 12)
    assert first == third
    assert first["fingerprint"] != second["fingerprint"]


def test_a_folder_as_people_have_it_scores_like_a_clean_one(cli, photo_folder, tmp_path):
    messy = tmp_path / "mes photos é" / "val"
    for n, path in enumerate(sorted(photo_folder.glob("*/*"))):
        name = [f"{path.parent.name.upper()}/{n}.JPEG", f"{path.parent.name}-a name/images/{n}"][n % 2]
        photos.write(messy, {name: path.read_bytes()})
    junk = [".DS_Store", "labels.txt", "__MACOSX/x.jpg", f"{TENCH}/._1.jpg", f"{TENCH}/Thumbs.db"]
    photos.write(messy, dict.fromkeys(junk, b"junk"))

    run, clean = (
        cli(micro.NAME, "--dataset", messy.parent, "--split", "val"),
        cli(micro.NAME, "--dataset", photo_folder),
    )
    assert counts(run) == [12, 6, 9]
    assert run.json["evaluate"]["fingerprint"] == clean.json["evaluate"]["fingerprint"]


def test_one_class_of_any_mode_keeps_its_true_index(cli, micro_release, tmp_path):
    kinds = [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "GIF"), ("1", "PNG"), ("RGB", "WEBP")]
    files = {f"{photos.SYNSETS[517]}/{n}.JPEG": photos.encoded(n, *kind) for n, kind in enumerate(kinds)}
    rows = predictions(cli(micro.NAME, "--dataset", photos.write(tmp_path / "one", files)))
    assert [row["label"] for row in rows] == ["517"] * 6
    assert [int(row["top1"]) for row in rows] == [rank[0] for rank in photos.plain_loop(micro_release, files.values())]


def test_a_photo_is_turned_upright_as_the_pipeline_does(cli, tmp_path):
    upright = photos.encoded(3, format="PNG")
    exif, sideways = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.open(io.BytesIO(upright)).rotate(90, expand=True).save(sideways, "PNG", exif=exif)
    contents = {"upright": upright, "sideways": sideways.getvalue()}  # Together, they would count as copies.
    folders = [photos.write(tmp_path / name, {f"{TENCH}/a.png": content}) for name, content in contents.items()]
    a, b = (predictions(cli(micro.NAME, "--dataset", folder))[0] for folder in folders)
    assert (a["top1"], a["top5"], a["probability"]) == (b["top1"], b["top5"], b["probability"])


def test_a_rewritten_photo_is_not_served_from_the_cache(cli, photo_folder, tmp_path):
    folder = shutil.copytree(photo_folder, tmp_path / "photos")
    before = cli(micro.NAME, "--dataset", folder).json["evaluate"]
    path = next(folder.glob("*/0.jpg"))
    stat, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-10] + bytes(8) + content[-2:])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cli(micro.NAME, "--dataset", folder).json["evaluate"]["fingerprint"] != before["fingerprint"]


def test_a_22k_head_is_scored_by_synset(cli, hub, tmp_path):
    model = micro.randomised(micro.NAME_22K)
    model.head.fc.bias.data[ImageNetInfo("imagenet-22k").label_names().index(TENCH)] = 20
    micro.serve(hub, micro.NAME_22K, model)
    folder = photos.write(tmp_path / "two", {f"{TENCH}/a.jpg": photos.encoded(0), "n04399382/b.jpg": photos.encoded(1)})
    run = cli(micro.NAME_22K, "--dataset", folder)
    assert counts(run) == [2, 1, 1]
    card = (Path(run.json["folder"]) / "README.md").read_text()
    assert "no class for n04399382 (teddy, teddy bear), so those photos count as wrong" in card


@pytest.mark.parametrize(
    ("folders", "args", "chosen"),
    [
        (["train", "Val", "test"], [], "Val"),
        (["train", "test"], [], "test"),
        (["train", "valid"], ["--split", "validation"], "valid"),
        (["train", "val"], ["--split", "TRAIN"], "train"),
        (["val", "night"], ["--split", "night"], "night"),
        (["data/train", "data/val"], [], "val"),
    ],
)
def test_one_split_is_scored(folders, args, chosen, evaluate, tmp_path):
    files = {f"{folder}/{TENCH}/a.jpg": photos.encoded(0) for folder in folders}
    run = evaluate(photos.write(tmp_path / "splits", files), *args)
    assert (run.json["split"], run.json["images"]) == (chosen, 1)
    assert run.rows[0]["photo"].endswith(f"{chosen}/{TENCH}/a.jpg")


def test_a_split_that_is_not_there_is_refused(evaluate, photo_folder, tmp_path):
    shutil.copytree(photo_folder, tmp_path / "splits" / "train")
    assert "Its splits are: train" in evaluate(tmp_path / "splits", "--split", "val").stderr
    assert "It has no splits" in evaluate(photo_folder, "--split", "val").stderr


def test_a_classs_own_folder_is_a_dataset(evaluate, tmp_path):
    run = evaluate(photos.write(tmp_path / photos.SYNSETS[517], {"a.jpg": photos.encoded(0)}))
    assert [row["label"] for row in run.rows] == ["517"]


def test_a_name_is_no_formula_in_the_predictions(evaluate, tmp_path):
    run = evaluate(photos.write(tmp_path / "odd", {f"=SUM(1,2) {TENCH}/a.jpg": photos.encoded(0)}))
    assert run.rows[0]["photo"] == f"'=SUM(1,2) {TENCH}/a.jpg"


def sliver():
    stream = io.BytesIO()
    Image.new("RGB", (60_000, 1)).save(stream, "PNG")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": b""}, "holds no photos"),
        ({"a.jpg": photos.encoded(0)}, "a.jpg has no class"),
        ({"7/a.jpg": photos.encoded(0)}, "bare indices"),
        ({f"val/{TENCH}/a.jpg": photos.encoded(0), "val/b.jpg": photos.encoded(1)}, "val/b.jpg is in none of"),
        ({"n99999999/a.jpg": photos.encoded(0)}, "not among the model's 1,000: n99999999"),
        ({f"{TENCH}/a.jpg": b"<html>"}, f"Cannot read the photo {TENCH}/a.jpg"),
        ({f"{TENCH}/a.jpg": b""}, f"Cannot read the photo {TENCH}/a.jpg"),
        ({f"{TENCH}/a.jpg": photos.encoded(0)[:900]}, "truncated"),
        ({f"{TENCH}/a.png": sliver()}, "200 times as long"),
    ],
)
def test_a_bad_folder_is_refused_with_the_cause(files, cause, cli, tmp_path):
    run = cli(micro.NAME, "--dataset", photos.write(tmp_path / "bad", files))
    assert (run.status, run.json["ok"]) == (2, False)
    assert cause in run.stderr
    assert not (tmp_path / "releases").exists()
    assert ("fetch" in run.stderr) == (cause == "truncated")  # all else shows before any download
