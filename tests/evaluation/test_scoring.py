"""Enough photos for half precision and for worker processes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from pipeline.evaluation.inference import engines, rechecks
from pipeline.models import devices
from tests.support import micro, outside, photos, shards


def verdicts(run):
    return [(row["top1"], row["label"] in [row[f"top{k}"] for k in range(1, 6)]) for row in run.rows]


@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "fp16")])
@pytest.mark.parametrize("cache_gb", ["1", "0.001"])
def test_half_precision_reports_fp32s_answers(
    dtype, name, cache_gb, evaluate, hub, many_photos, empty_cache, monkeypatch
):
    model = micro.randomised(micro.NAME)
    model.head.fc.weight.data *= 10  # as decisive as a trained one
    model.head.fc.bias.data *= 10
    micro.serve(hub, micro.NAME, model)
    monkeypatch.setattr(devices, "half_precision", lambda places: dtype)
    monkeypatch.setattr(engines, "_PRODUCTS_PER_VALUE_FOR_ROUNDING", 0)  # This model is too narrow to gain by it.
    monkeypatch.setattr(rechecks, "would_pay", lambda *_: True)
    monkeypatch.setenv("PIPELINE_PIXEL_CACHE_GB", cache_gb)
    paths = sorted(many_photos.glob("*/*"))
    Path("a.parquet").write_bytes(shards.parquet([p.read_bytes() for p in paths], [p.parent.name for p in paths]))

    auto, exact = (evaluate("a.parquet", "--precision", which, model=micro.NAME) for which in ("auto", "fp32"))
    assert verdicts(auto) == verdicts(exact)
    assert (exact.json["precision"], exact.json["rechecks"]) == ("fp32", None)
    done = auto.json["rechecks"]
    assert auto.json["precision"] == ("fp32" if done["fell_back"] else name)
    assert sum(row["precision"] == "fp32" for row in auto.rows) == done["rerun"] + done["audited"] > 24
    assert name == "bf16" or not done["fell_back"]


def test_workers_give_a_plain_loops_answers_and_name_a_bad_photo(evaluate, many_photos, tmp_path, empty_cache):
    assert evaluate(many_photos).counts == [160, 40, 80]
    last = max(shutil.copytree(many_photos, tmp_path / "copy").glob("*/*"))
    last.write_bytes(last.read_bytes()[:700])
    run = evaluate("copy")
    assert (run.status, f"Cannot read the photo {last.parent.name}/{last.name}" in run.stderr) == (2, True)


def test_a_script_needs_no_main_guard(micro_release, many_photos, tmp_path, empty_cache):
    script = "import pipeline, sys\nprint(pipeline.evaluate(sys.argv[1], dataset=sys.argv[2]).top1_correct)"
    photos.write(tmp_path, {"script.py": script.encode()})
    assert outside.python(tmp_path / "script.py", micro_release, many_photos).stdout == "40\n"


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_an_interrupted_run_leaves_no_worker(how, micro_release, many_photos, empty_cache):
    command = [sys.executable, "-m", "pipeline", "evaluate", micro_release, "--dataset", many_photos]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and not list(empty_cache.glob("pixels/*")):
            time.sleep(0.02)
        assert psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT) if how == "Ctrl-C" else process.kill()
        _, said = process.communicate(timeout=60)  # the pipe stays open while any worker lives
    # Python ends by the signal itself if that arrived within an `exec`, which a shell reports as 130 too.
    assert how == "kill" or (process.returncode in (130, -signal.SIGINT) and "Traceback" not in said)
