"""Many sources, in turn and on Ray."""

import os
import shutil
import socket
from pathlib import Path

import psutil
import pytest
import torch

import pipeline
from pipeline.commands.cluster import driver, shipping
from pipeline.models import timm_model
from tests.support import micro, outside
from tests.support.loopback import USER, WRITE_TOKEN

TWO, THREE, BROKEN = micro.MORE
GOOD = [micro.NAME, THREE, TWO]


@pytest.fixture
def four(hub):
    for seed, name in enumerate([TWO, THREE], 1):
        micro.serve(hub, name, micro.randomised(name, seed), sha=str(seed) * 40)
    hub.add(f"timm/{BROKEN}", {"model.safetensors": b"cut short"})


def test_a_glob_goes_on_after_a_failure_and_a_rerun_does_only_what_is_missing(cli, hub, four, token, micro_model):
    args = ("swin_micro.*1k", micro.NAME, "--skip", "evaluate")
    run = cli(*args)
    assert (run.status, [(line["source"], line["ok"]) for line in run.lines]) == (
        2,
        [*((name, True) for name in GOOD), (BROKEN, False)],
    )
    *_, header, first, _, _, last, total = run.stderr.splitlines()
    assert (header.split()[:2], first.split()) == (
        ["Model", "Status"],
        [micro.NAME, "ok", f"{hub.url}/{USER}/{micro.NAME}"],
    )
    assert ("FAILED (2)" in last, total) == (True, "3 of 4 succeeded.")
    assert hub.requests.count(("GET", "/api/whoami-v2")) == 1

    micro.serve(hub, BROKEN, micro_model)
    again = cli(*args)
    assert [line["publish"]["changed"] for line in again.lines] == [False, False, False, True]
    assert (again.status, again.stderr.count("verify ...")) == (0, 1)


def test_globs_of_recipes_and_globs_that_fit_nothing(cli, four):
    for name in (TWO, THREE):
        Path(f"{name}.yaml").write_text(f"source: {name}\nevaluate.skip: true")
    run = cli("nothing_*", "none/*.yaml", "*.yaml")
    assert [(line["source"], line["ok"]) for line in run.lines] == [
        ("nothing_*", False),
        ("none/*.yaml", False),
        (THREE, True),
        (TWO, True),
    ]


def test_a_crash_in_one_model_is_its_failure_alone(cli, four, token, monkeypatch, empty_cache):
    def load(name, weights, real=timm_model.load):
        return real(name, weights) if name != TWO else {}[WRITE_TOKEN]

    monkeypatch.setattr(timm_model, "load", load)
    run = cli(TWO, THREE, "--skip", "evaluate")
    assert (run.status, [line["ok"] for line in run.lines]) == (1, [False, True])
    assert run.json["error"]["cause"] == "Unexpected KeyError: '***'"


def node(cpus, gpus=0, alive=True):
    return {"Alive": alive, "Resources": {"CPU": cpus} | ({"GPU": gpus} if gpus else {})}


def test_a_task_takes_a_gpu_where_there_are_any():
    nodes = [node(0), node(16), node(64, 8)]
    assert (driver.needs(nodes, "auto")["num_gpus"], driver.needs(nodes, "cpu")["num_cpus"]) == (1, 8)
    assert "num_gpus" not in driver.needs([node(2), node(8, 1, alive=False)], "auto")
    with pytest.raises(pipeline.InputError, match="no GPU"):
        driver.needs([node(2)], "cuda")


def test_photos_travel_in_bounded_parcels(photo_folder, tmp_path, monkeypatch):
    from pipeline import recipe
    from pipeline.core.cache import Cache
    from pipeline.evaluation import sampling

    settings, cache = recipe.load([], {"evaluate.dataset": str(photo_folder)}), Cache()
    sample = sampling.choose_photos(sampling.locate_dataset(settings, cache), settings, cache)
    monkeypatch.setattr(shipping, "PARCEL_BYTES", 500)
    parcels = list(shipping.pack_photos(sample))
    assert max(sum(len(piece) for _, piece in parcel) for parcel in parcels) < 1000
    assert tree(shipping.unpack_photos(sample, parcels, tmp_path).dataset.path) == tree(photo_folder)


@outside.needs_3_14
def test_a_cluster_that_is_not_there_fails_each_model_at_once(cli, four, empty_cache, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = cli(TWO, THREE, "--skip", "evaluate", "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert [(line["source"], line["error"]["status"]) for line in run.lines] == [(TWO, 3), (THREE, 3)]
    assert "Cannot use Ray at" in run.stderr


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


@outside.needs_3_14
def test_ray_with_a_killed_worker_gives_the_serial_releases(
    cli, hub, four, token, photo_folder, claims_ten, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # as `--ray local` does before its import
    import ray

    dataset = shutil.copytree(photo_folder, tmp_path / "photos")
    args = ("swin_micro.*1k", "--dataset", dataset, "--config", claims_ten, "--device", "cpu", "--export", "onnx")
    serial = cli(*args, "--out", "serial")
    published = {name: hub.repos.pop(f"{USER}/{name}").files for name in GOOD}

    # The workers get their own caches and no token, and the photos vanish once they are at work.
    own = {"PIPELINE_CACHE": str(tmp_path / "far"), "HF_HOME": str(tmp_path / "far hub"), "HF_TOKEN": ""}
    far = {
        "env_vars": own | {"PYTHONPATH": str(outside.ROOT)},
        "worker_process_setup_hook": "tests.support.micro.register",
    }
    monkeypatch.setattr(ray, "init", lambda *a, real=ray.init, **k: real(*a, num_cpus=2, runtime_env=far, **k))
    monkeypatch.setenv("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS") or str(torch.get_num_threads()))
    killed, commands = [], []

    def kill_once(method, path):
        if path.endswith(f"{THREE}/resolve/{'2' * 40}/model.safetensors") and not killed:
            dataset.rename(tmp_path / "hidden")
            workers = psutil.Process().children(recursive=True)
            commands.extend(" ".join(worker.cmdline()) for worker in workers if worker.status() != "zombie")
            killed.extend(worker.kill() for worker in workers if f"ray::{THREE}" in " ".join(worker.cmdline()))

    hub.before = kill_once
    run = cli(*args, "--out", "ray", "--ray", "local")
    assert (run.status, [line["ok"] for line in run.lines], len(killed)) == (2, [True, True, True, False], 1)
    assert run.lines[3]["error"] == serial.lines[3]["error"]
    assert "weights do not load" in run.lines[3]["error"]["cause"]
    assert tree("ray") == tree("serial")
    assert {name: hub.repos[f"{USER}/{name}"].files for name in GOOD} == published
    assert not ray.is_initialized()
    assert any("--node_ip_address=127.0.0.1" in command for command in commands)
    assert not any("dashboard/dashboard.py" in command for command in commands)

    monkeypatch.setattr(ray, "init", None)  # what is finished needs no cluster
    (tmp_path / "hidden").rename(dataset)
    assert cli(*GOOD, *args[1:], "--out", "ray", "--ray", "local").status == 0
