"""Reads a log of each dialect at two sizes, by the API and by the command, and inspects a 1 GB checkpoint.

python benchmarks/logs.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pipeline

STAMP = "2025/03/01 10:00:00 - mmengine - INFO - "
TIMES = {"lr": 1.234567891e-4, "data_time": 0.00266883373260498, "time": 0.56951575279235, "memory": 12393}


def swin(epoch):
    head = "[2025-03-01 10:00:00 swin_tiny_patch4_window7_224] (main.py 223): INFO "
    for i in range(0, 1251, 10):
        yield (
            f"{head}Train: [{epoch}/300][{i}/1251]\teta 0:12:23 lr 0.000123\t wd 0.0500\ttime 0.4458 (0.4458)\t"
            f"loss 2.{i:04} (2.3847)\tgrad_norm 5.0690 (5.0690)\tloss_scale 65536.0000 (65536.0000)\tmem 8947MB"
        )
    yield f"{head} * Acc@1 71.190 Acc@5 93.060"
    yield f"{head}Max accuracy: 71.19%"


def deit(epoch):
    for i in range(0, 1251, 10):
        yield f"Epoch: [{epoch}]  [{i:4}/1251]  eta: 0:02:28  lr: 0.000123  loss: 4.{i:04} (4.6072)  time: 0.8013  data: 0.2792  max mem: 8286"  # noqa: E501
    yield "* Acc@1 71.190 Acc@5 93.060 loss 1.607"


def mmengine(epoch):
    for i in range(50, 7330, 50):
        yield f"{STAMP}Epoch(train) [{epoch + 1}][{i:4}/7330]  lr: 1.0000e-04  eta: 0:10:17  time: 0.0436  data_time: 0.0006  memory: 2884  loss: 0.{i:04}  loss_cls: 0.0644"  # noqa: E501
    yield f"{STAMP}Epoch(val) [{epoch + 1}][625/625]  coco/bbox_mAP: 0.3990  coco/bbox_mAP_50: 0.6620  time: 0.0197"


def scalars(epoch):
    for step in range(7330 * epoch + 50, 7330 * (epoch + 1), 50):
        yield json.dumps(TIMES | {"loss": 1 / step, "loss_cls": 0.5 / step, "epoch": epoch + 1, "step": step})
    yield json.dumps({"coco/bbox_mAP": 0.399, "data_time": 0.1, "step": epoch + 1})


def write(path, dialect, size):
    with path.open("w") as stream:
        epoch = 0
        while stream.tell() < size:
            stream.write("\n".join(dialect(epoch)) + "\n")
            epoch += 1
    return path.stat().st_size / 1e6


def seconds(call):
    def once():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(3))


def python(*args):
    return subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True, text=True).stdout


PEAK = """
import pathlib, re, sys, torch, pipeline.api, pipeline.training.checkpoint
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before = peak()
pipeline.inspect(sys.argv[1])
print(round((peak() - before) / 1000))
"""
SAVE = """
import sys, torch
state = lambda: {f"w{n}": torch.rand(250_000) for n in range(334)}
torch.save({"model": state(), "optimizer": {"first": state(), "second": state()}}, sys.argv[1])
"""


def main():
    with tempfile.TemporaryDirectory() as work:
        path = Path(work, "log")
        for dialect in (swin, deit, mmengine, scalars):
            for size in (10e6, 100e6):
                megabytes = write(path, dialect, size)
                api = seconds(lambda: pipeline.inspect(path))
                command = seconds(lambda: python("-m", "pipeline", "inspect", path, "--json"))
                print(f"{dialect.__name__:9} {megabytes:4.0f} MB: API {megabytes / api:3.0f} MB/s, CLI {command:.2f} s")
        python("-c", SAVE, Path(work, "c.pth"))
        print(f"a 1 GB checkpoint adds {python('-c', PEAK, Path(work, 'c.pth')).strip()} MB")


if __name__ == "__main__":
    main()
