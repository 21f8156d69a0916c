"""The presets, on small copies of their layouts on the Hub."""

from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants

from pipeline.evaluation.photos import local
from tests.support import micro, photos, shards
from tests.support.shards import card

IMAGENET, WDS, MINI = "datasets/ILSVRC/imagenet-1k", "datasets/timm/imagenet-1k-wds", "datasets/timm/mini-imagenet"


@pytest.fixture
def imagenet(hub, labelled):
    images, synsets = labelled
    labels, names = [photos.SYNSETS.index(synset) for synset in synsets], photos.UNIQUE
    files = {
        "README.md": card("validation", names),
        "data/validation-00000-of-00002.parquet": shards.parquet(images[:5], labels[:5], names),
        "data/validation-00001-of-00002.parquet": shards.parquet(images[5:], labels[5:], names),
        "data/train-00000-of-00001.parquet": b"150 GB",
    }
    return hub.add(IMAGENET, files, gated=True)


def serve_mini(hub, labelled, names_in="card shards", unlabelled=False):
    images, synsets = labelled
    names = sorted(set(synsets), reverse=True)
    labels = [-1 if unlabelled else names.index(synset) for synset in synsets]
    files = {
        "README.md": card("test", names) if "card" in names_in else b"",
        "data/test-00000-of-00001.parquet": shards.parquet(images, labels, names if "shards" in names_in else None),
        "data/train-00000-of-00001.parquet": b"7 GB",
    }
    return hub.add(MINI, files)


def summary(run):
    return [run.json["evaluate"][field] for field in ("dataset", "images", "top1_correct", "top5_correct")]


def test_auto_takes_imagenet_with_access_and_downloads_one_split(cli, hub, token, imagenet, labelled, photo_folder):
    serve_mini(hub, labelled)
    run = cli(micro.NAME, "--dry-run")
    assert summary(run) == ["ImageNet-1k validation", 12, 6, 9]
    assert run.json["evaluate"]["dataset_revision"] == imagenet.head
    assert not [path for _, path in hub.requests if "train" in path]
    as_folder = cli(micro.NAME, "--dry-run", "--dataset", photo_folder)
    assert run.json["evaluate"]["fingerprint"] == as_folder.json["evaluate"]["fingerprint"]


@pytest.mark.parametrize("names_in", ["card", "shards", "card shards"])
def test_auto_falls_back_to_mini_imagenet_and_says_why(names_in, cli, hub, imagenet, labelled):
    serve_mini(hub, labelled, names_in)
    run = cli(micro.NAME)
    assert summary(run) == ["mini-imagenet test", 12, 6, 9]
    assert "dataset: not ImageNet-1k validation" in run.stderr
    assert "ImageNet-1k validation" not in (Path(run.json["folder"]) / "README.md").read_text()


def test_auto_ends_at_the_sample_photos(cli):
    run = cli(micro.NAME)
    assert summary(run)[:2] == ["foolbox samples", 20]
    assert run.json["smoke_test"]


def test_auto_with_nothing_reachable_says_what_to_do(cli, monkeypatch):
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    run = cli(micro.NAME)
    assert run.status == 2
    assert 'pip install ".[samples]"' in run.stderr


def test_a_subset_is_named_as_one_in_the_model_index(cli, token, imagenet, claims_ten):
    run = cli(micro.NAME, "--dry-run", "--dataset", "ILSVRC/imagenet-1k", "--limit", 10, "--config", claims_ten)
    result = ModelCard.load(Path(run.json["folder"]) / "README.md").data.eval_results[0]
    assert (result.dataset_type, result.dataset_split) == ("ILSVRC/imagenet-1k", "validation")
    assert (result.dataset_name, result.dataset_revision) == ("ImageNet-1k validation, 10 of 12 photos", imagenet.head)


def test_a_downloaded_dataset_works_offline(cli, hub, labelled, monkeypatch):
    serve_mini(hub, labelled)
    cli(micro.NAME, "--dataset", "mini-imagenet")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert summary(cli(micro.NAME, "--dataset", "mini-imagenet", "--limit", 99, "--seed", 5))[1:] == [12, 6, 9]
    assert hub.requests == []


def test_a_dataset_smaller_than_its_preset_says_is_still_a_smoke_test(cli, hub, token, imagenet):
    assert cli(micro.NAME).status == 1
    assert hub.writes == []


def test_a_gated_dataset_says_where_to_ask_for_access(cli, hub, imagenet):
    run = cli(micro.NAME, "--dataset", "imagenet-1k")
    assert run.status == 3
    assert f"ask for access at {hub.url}/{IMAGENET}," in run.stderr


@pytest.mark.parametrize(
    ("layout", "args", "cause"),
    [
        ({}, ["--dataset", "mini-imagenet", "--split", "validation"], "training photos"),
        ({}, ["--dataset", "mini-imagnet"], "Did you mean mini-imagenet?"),
        ({}, ["--split", "test"], "Give --dataset too"),
        ({"names_in": ""}, ["--dataset", "mini-imagenet"], "bare indices"),
        ({"unlabelled": True}, ["--dataset", "mini-imagenet"], "without a label"),
    ],
)
def test_no_plausible_wrong_number(layout, args, cause, cli, hub, labelled):
    serve_mini(hub, labelled, **layout)
    run = cli(micro.NAME, *args)
    assert run.status == 2
    assert cause in run.stderr


@pytest.mark.parametrize(
    "content", [b"<html>", shards.parquet([photos.encoded(0)], [1000], None)], ids=["damaged", "label"]
)
def test_a_bad_shard_is_refused(content, cli, token, imagenet):
    imagenet.commit(imagenet.files | {"data/validation-00001-of-00002.parquet": content})
    run = cli(micro.NAME, "--dry-run")
    assert run.status == 2
    assert "ImageNet-1k validation" in run.json["error"]["cause"]


@pytest.fixture
def imagenet_wds(hub, labelled):
    samples = [
        {f"ILSVRC2012_val_{n:08}.jpg": image, f"ILSVRC2012_val_{n:08}.cls": photos.SYNSETS.index(synset)}
        for n, (image, synset) in enumerate(zip(*labelled, strict=True))
    ]
    files = {f"imagenet1k-validation-0{n}.tar": shards.tar(*samples[n::2]) for n in range(2)}
    return hub.add(WDS, files | {"imagenet1k-train-0000.tar": b"150 GB", "_info.json": b"{}"}, gated=True)


@pytest.mark.parametrize("name", ["imagenet-1k-wds", "timm/imagenet-1k-wds"])
def test_the_webdataset_preset(name, evaluate, hub, token, imagenet_wds):
    run = evaluate(name)
    assert (run.counts, run.json["dataset"], run.json["imagenet_val"]) == ([12, 6, 9], "ImageNet-1k validation", True)
    assert not [name for name in hub.sent if "train" in name]


@pytest.mark.parametrize("repo", [IMAGENET, WDS, MINI])
def test_a_local_copy_scores_alike_under_its_own_name(repo, evaluate, hub, imagenet, imagenet_wds, labelled, tmp_path):
    serve_mini(hub, labelled)
    training = {"data/validation-00000-of-00001.parquet": b"training photos"} if repo == MINI else {}
    run = evaluate(photos.write(tmp_path / repo, hub.repos[repo].files | training))
    assert run.counts == [12, 6, 9]
    assert "(local " in run.json["dataset"]
    assert hub.requests == []


def test_a_preset_can_be_pinned(evaluate, hub, labelled):
    mini = serve_mini(hub, labelled)
    old = mini.head
    mini.commit(mini.files | {"data/test-00000-of-00001.parquet": b"broken since"})
    assert evaluate("mini-imagenet").status == 2
    run = evaluate(f"mini-imagenet@{old}")
    assert (run.counts, run.json["dataset_revision"]) == ([12, 6, 9], old)
