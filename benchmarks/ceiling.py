"""The rates that no evaluation of a timm model can beat on this machine, as JSON.

Usage: python benchmarks/ceiling.py TIMM_NAME PHOTOS DEVICE
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch.utils.flop_counter import FlopCounterMode

from pipeline.evaluation.inference import engines, layers, machine
from pipeline.models import devices


def quickest(work: Callable[[], object], times: int) -> float:
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def decode(resize: Callable[[Image.Image], Image.Image], path: Path) -> None:
    resize(Image.open(path).convert("RGB"))


def flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    products = (layers.linear(matrix, None, device, dtype), lambda x: x @ matrix)
    # Reading an element waits for a GPU.
    return 2 * side**3 / min(quickest(lambda run=run: run(matrix)[0, 0].item(), 20) for run in products)


def main(name: str, photos: str, setting: str) -> None:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = timm.create_model(name).eval()
        settings = resolve_model_data_config(model)
        model(torch.empty(1, *settings["input_size"]))

    paths = sorted(Path(photos).glob("*/*"))[: 250 * machine.cores()]
    resize = create_transform(**settings).transforms[0]
    with Pool(machine.cores()) as pool:
        decoding = quickest(lambda: pool.map(partial(decode, resize), paths), 3)

    places = devices.choose_all(setting)
    half = devices.half_precision(places)
    rate = sum(flops_per_second(place, half or torch.float32) for place in places)
    found = {
        "half": engines.PRECISIONS.get(half),
        "cores": machine.cores(),
        "shares_cores": places[0].type == "cpu",  # whether decoding and computing do
        "import_seconds": quickest(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True), 2),
        "decoded_per_second": len(paths) / decoding,
        "gflops": rate / 1e9,
        "multiplied_per_second": rate / counter.get_total_flops(),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
