"""Nothing from the user's disk reaches a release but the names of the model, the dataset and its classes."""

import argparse
import csv
import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from tests.support import micro, photos

SECRET = "Surname_MRN12345"


def leaks(run):
    assert run.status == 0, run.stderr
    files = [path for path in Path(run.json["folder"]).rglob("*") if path.is_file()]
    return [path.name for path in files if SECRET.lower().encode() in path.read_bytes().lower()]


def write_dataset(kind, images, synsets):
    """Return the options that select a dataset in which every name that may not be published is the secret."""
    named = {
        f"{synset}/{SECRET}/{SECRET}_{n}.jpg": image
        for n, (image, synset) in enumerate(zip(images, synsets, strict=True))
    }
    root = Path(SECRET, "clinic")
    root.mkdir(parents=True)
    if kind in ("folder", "split"):
        photos.write(root / SECRET if kind == "split" else root, named)
    elif kind == "tar":
        with tarfile.open(root / f"{SECRET}.tar", "w") as archive:
            for name, image in named.items():
                member = tarfile.TarInfo(f"/home/{SECRET}/{name}")
                member.size = len(image)
                archive.addfile(member, io.BytesIO(image))
    else:
        cells = [{"bytes": image, "path": name} for name, image in named.items()]
        pq.write_table(pa.table({"image": cells, "label": synsets}), root / f"{SECRET}.parquet")
    return [root.absolute(), *(["--split", SECRET] if kind == "split" else [])]


@pytest.mark.parametrize("kind", ["folder", "split", "tar", "parquet"])
def test_a_release_knows_photos_by_their_hash_and_the_user_gets_their_names(kind, cli, evaluate, labelled):
    dataset = write_dataset(kind, *labelled)
    run = cli(micro.NAME, "--dataset", *dataset)
    assert leaks(run) == []
    with Path(run.json["folder"], "predictions.csv").open(newline="") as stream:
        published = {row["photo"]: row for row in csv.DictReader(stream)}
    assert published.keys() == {hashlib.sha256(image).hexdigest() for image in labelled[0]}
    for row in evaluate(*dataset).rows:
        assert SECRET in row["photo"]
        assert published[row["sha256"]] == row | {"photo": row["sha256"]}


def test_labels_that_lie_within_the_dataset_lose_their_name(cli):
    save_file(micro.randomised(micro.NAME, num_classes=2).state_dict(), "pets.safetensors")
    files = {f"{split}/{name}/0.jpg": photos.encoded(0) for split in (SECRET, "val") for name in ("cat", "dog")}
    options = ("--arch", micro.BARE, "--dataset", photos.write(Path("pets"), files), "--labels", f"pets/{SECRET}")
    assert leaks(cli("pets.safetensors", *options, "--harder-photos")) == []


@pytest.mark.parametrize("format", ["transformers", "timm"])
def test_paths_in_a_models_settings_stay_at_home(format, cli, hub):
    made = cli(micro.NAME, "--skip", "evaluate", "--format", format).json["folder"]
    folder = shutil.copytree(made, Path(SECRET, "model"))
    config = json.loads((folder / "config.json").read_bytes())
    paths = {
        "data_dir": f"data/{SECRET}",
        "sources": [f"C:\\Users\\{SECRET}"],
        "init": {"from": f"/home/{SECRET}/a.pt"},
    }
    config |= paths | {"_name_or_path": SECRET, "teacher_config": {"_name_or_path": SECRET}}
    config.get("pretrained_cfg", {}).update(file=f"{SECRET}.pth", origin_url=f"/home/{SECRET}")
    (folder / "config.json").write_text(json.dumps(config))
    assert leaks(cli(folder.absolute(), "--skip", "evaluate", "--format", format)) == []


def test_the_paths_of_a_training_run_stay_at_home(cli):
    run = Path(SECRET, "run").absolute()
    run.mkdir(parents=True)
    args = {"model": micro.BARE, "data_dir": str(run), "model_kwargs": {"checkpoint_path": str(run)}}
    state = micro.randomised(micro.NAME, num_classes=2).state_dict()
    torch.save({"model": state, "epoch": 1, "args": argparse.Namespace(**args)}, run / "checkpoint.pth")
    (run / "names.txt").write_text("cat\ndog")
    (run / "r.yaml").write_text(json.dumps({"source": str(run), "configure.labels": str(run / "names.txt")}))
    assert leaks(cli(run / "r.yaml", "--out", run.parent / "out")) == []


def test_a_push_of_an_old_release_says_that_it_names_local_photos(push, other_release):
    old = shutil.copytree(Path(__file__).with_name("stored") / "format-1", Path("old"))
    said = [push("--dry-run", folder=folder).stderr for folder in (old, other_release)]
    assert ["names of local photos" in text for text in said] == [True, False]
