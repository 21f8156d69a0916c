"""Datasets on the Hub that are no preset."""

import random
from pathlib import Path

import pytest
import yaml

from tests.support import micro, photos, shards

REPO = "datasets/team/photos"
NAMES = photos.SYNSETS[:4]


def layouts(images, synsets):
    names = sorted(set(synsets), reverse=True)
    indices = [names.index(synset) for synset in synsets]
    samples = [{f"{n}.jpg": image, f"{n}.cls": indices[n]} for n, image in enumerate(images)]
    return {
        "parquet": {"data/test-0.parquet": shards.parquet(images, indices, names), "data/train-0.parquet": b"unread"},
        "webdataset": {"data/test-0.tar": shards.tar(*samples), "README.md": shards.card("test", names)},
        "folder": {f"test/{synsets[n]}/{n}.jpg": image for n, image in enumerate(images)} | {"train/a/b.jpg": b""},
    }


@pytest.mark.parametrize("layout", ["parquet", "webdataset", "folder"])
def test_any_layout_is_scored_at_a_pinned_commit(layout, evaluate, hub, labelled):
    repo = hub.add(REPO, layouts(*labelled)[layout])
    run = evaluate("team/photos")
    assert run.counts == [12, 6, 9]
    assert (run.json["dataset"], run.json["dataset_revision"]) == ("team/photos test", repo.head)
    assert all(repo.head in path for _, path in hub.requests if "/resolve/" in path)
    assert not [name for name in hub.sent if "train" in name]


def test_the_cards_command_keeps_the_datasets_commit(cli, hub, labelled):
    repo = hub.add(REPO, layouts(*labelled)["parquet"])
    card = Path(cli(micro.NAME, "--dataset", "team/photos").json["folder"], "README.md").read_text()
    assert f"--dataset team/photos@{repo.head} --split test" in card


def test_a_config_is_chosen_by_name(evaluate, hub, labelled):
    images, synsets = labelled
    configs = [{"config_name": n, "data_files": [{"split": "test", "path": f"{n}/*"}]} for n in ("day", "night")]
    files = {
        "README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode(),
        "day/0.parquet": shards.parquet(images[:5], synsets[:5]),
        "night/0.parquet": shards.parquet(images[5:], synsets[5:]),
    }
    hub.add(REPO, files)
    assert "with one of: day, night" in evaluate("team/photos").stderr
    assert evaluate("team/photos:night").json["images"] == 7


def large(seed):
    """A photo with 100 KB after its end, so that a shard's labels are a small part of it."""
    return photos.encoded(seed) + random.Random(seed).randbytes(100_000)


def serve(hub, labels_by_shard, kind="parquet"):
    files = {"README.md": shards.card("test", NAMES)}
    for shard, labels in enumerate(labels_by_shard):
        images = [large(10 * shard + n) for n in range(len(labels))]
        samples = [{f"{n}.jpg": image, f"{n}.cls": labels[n]} for n, image in enumerate(images)]
        content = shards.parquet(images, labels, NAMES) if kind == "parquet" else shards.tar(*samples)
        files[f"data/test-{shard}.{kind}"] = content
    return hub.add(REPO, files).files


def downloaded(hub, files):
    return [name for name, content in files.items() if name != "README.md" and hub.sent[name] > len(content) / 4]


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_of_shuffled_shards_only_the_needed_are_downloaded(kind, evaluate, hub, tmp_path):
    files = serve(hub, [[0, 1, 2, 3] * 2] * 6, kind)
    run = evaluate("team/photos", "--limit", 12)
    assert sorted(row["label"] for row in run.rows) == sorted("0123" * 3)
    assert len(downloaded(hub, files)) == 2
    local = evaluate(photos.write(tmp_path / "copy", files), "--limit", 12)  # It costs no download to use all shards.
    assert len({row["photo"].partition("#")[0] for row in local.rows}) > 2


@pytest.mark.parametrize("ranges", [True, False])
def test_of_sorted_shards_the_labels_are_read_in_place(ranges, evaluate, hub):
    files = serve(hub, [[shard // 3] * 8 for shard in range(12)])
    hub.ranges = ranges
    run = evaluate("team/photos", "--limit", 4)
    assert sorted(row["label"] for row in run.rows) == list("0123")
    assert (len(downloaded(hub, files)) == 4) == ranges


def test_of_loose_photos_only_the_subset_is_downloaded(evaluate, hub, labelled):
    hub.add(REPO, layouts(*labelled)["folder"])
    run = evaluate("team/photos", "--limit", 3)
    assert sorted(hub.sent) == sorted(row["photo"] for row in run.rows)


def test_a_gated_dataset_names_its_page(evaluate, hub, labelled):
    hub.add(REPO, layouts(*labelled)["parquet"], gated=True)
    run = evaluate("team/photos")
    assert (run.status, f"ask for access at {hub.url}/{REPO}," in run.stderr) == (3, True)


def test_an_unknown_dataset_is_bad_input_and_a_mistyped_path_is_not_sent(evaluate, hub):
    assert evaluate("team/nothing").status == 2
    hub.requests.clear()
    Path("private").mkdir()
    assert (evaluate("private/typo").status, hub.requests) == (2, [])
