import csv
import json
import os
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import settings

from tests.support import loopback, outside  # outside notes the real environment on import

collect_ignore = [] if outside.ON_3_14 else ["formats/test_keras.py"]  # which cannot be imported without h5py

signal.signal(signal.SIGINT, signal.default_int_handler)  # which a job in the background starts without
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# huggingface_hub reads its variables once, on import, so they are set before any test module is collected.
_HUB = loopback.Hub()
_HOME = Path(tempfile.mkdtemp(prefix="hubship-tests-"))
for _name in [
    name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_", "HUGGINGFACE_", "GITHUB_", "PIPELINE_"))
]:
    del os.environ[_name]
os.environ |= {
    "HF_ENDPOINT": _HUB.url,
    "HF_HOME": str(_HOME / "hub"),
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PIPELINE_CACHE": str(_HOME / "cache"),  # shared, so that most tests find the micro model converted
}


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def micro_model():
    from tests.support import micro

    return micro.randomised(micro.NAME)


@pytest.fixture
def hub(micro_model, tmp_path, monkeypatch):
    """An empty Hub but for the micro model, and an empty working directory."""
    from pipeline.hub import client
    from tests.support import micro

    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    _HUB.reset()
    micro.serve(_HUB, micro.NAME, micro_model, sha="a" * 40)
    monkeypatch.chdir(tmp_path)
    return _HUB


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", loopback.WRITE_TOKEN)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def _call(*args):
    from pipeline.cli import main

    done = CliRunner().invoke(main, [*map(str, args), "--json"], catch_exceptions=False)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return SimpleNamespace(status=done.exit_code, stderr=done.stderr, lines=lines, json=lines[0])


@pytest.fixture
def cli(hub):
    """Calls `run ... --json` in this process."""
    return partial(_call, "run")


@pytest.fixture
def command(hub):
    """Calls any command with `--json` in this process."""
    return _call


@pytest.fixture
def push(hub, token, micro_release):
    """Calls `push FOLDER`, by default on the micro release."""
    return lambda *args, folder=micro_release: _call("push", folder, *args)


@pytest.fixture(scope="session")
def other_release(tmp_path_factory, photo_folder):
    """The same model with other weights, and with an accuracy."""
    import pipeline
    from tests.support import micro

    _HUB.reset()
    micro.serve(_HUB, micro.NAME, micro.randomised(micro.NAME, seed=9), sha="b" * 40)
    out = tmp_path_factory.mktemp("other")
    (out / "ten.yaml").write_text("evaluate.min_images: 10")
    return pipeline.run(micro.NAME, out=out, dataset=photo_folder, config=out / "ten.yaml", dry_run=True).folder


@pytest.fixture
def evaluate(hub, micro_release, tmp_path):
    """Calls `evaluate MODEL --dataset ...`, by default on the micro release. Adds its `counts` and its `rows`."""

    def call(dataset, *args, model=micro_release):
        table = tmp_path / "answers.csv"
        run = _call("evaluate", model, "--dataset", dataset, "--predictions", table, *args)
        if "images" in run.json:
            run.counts = [run.json[field] for field in ("images", "top1_correct", "top5_correct")]
            with table.open(newline="", encoding="utf-8") as stream:
                run.rows = list(csv.DictReader(stream))
        return run

    return call


@pytest.fixture(scope="session")
def micro_release(micro_model, tmp_path_factory):
    """A finished folder, for tests to read or copy."""
    import pipeline
    from tests.support import micro

    _HUB.reset()
    micro.serve(_HUB, micro.NAME, micro_model, sha="a" * 40)
    return pipeline.run(micro.NAME, out=tmp_path_factory.mktemp("release"), skip=["evaluate"], dry_run=True).folder


@pytest.fixture(scope="session")
def photo_folder(micro_release, tmp_path_factory):
    """12 photos, labelled so that the micro model has 6 right at top-1 and 9 at top-5."""
    from tests.support import photos

    images = [photos.encoded(seed) for seed in range(12)]
    places = [0] * 6 + [1, 2, 4] + [5, 500, 999]
    ranks = photos.plain_loop(micro_release, images)
    files = {f"{photos.SYNSETS[ranks[n][places[n]]]}/{n}.jpg": images[n] for n in range(12)}
    return photos.write(tmp_path_factory.mktemp("data") / "photos", files)


@pytest.fixture
def labelled(photo_folder):
    """The same photos, sorted by class: their bytes, and their synsets."""
    paths = sorted(photo_folder.glob("*/*"))
    return [path.read_bytes() for path in paths], [path.parent.name for path in paths]


@pytest.fixture(scope="session")
def many_photos(micro_release, tmp_path_factory):
    """160 photos: enough for half precision and a worker. Their labels lie around the edge of the top 5."""
    from tests.support import photos

    images = [photos.encoded(seed) for seed in range(100, 260)]
    ranks = photos.plain_loop(micro_release, images)
    files = {f"{photos.SYNSETS[ranks[n][(0, 4, 5, 900)[n % 4]]]}/{n}.jpg": images[n] for n in range(160)}
    return photos.write(tmp_path_factory.mktemp("data") / "many", files)


@pytest.fixture
def claims_ten(tmp_path):
    """A recipe under which ten photos are enough to claim an accuracy."""
    (tmp_path / "ten.yaml").write_text("evaluate:\n  min_images: 10\n")
    return tmp_path / "ten.yaml"
