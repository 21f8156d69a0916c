"""Reads, blends and writes ncnn models of growing size, beside a plain copy of their files."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.model import Model

WIDTH = 128


def write(path: Path, megabytes: int, storage: str, seed: int) -> None:
    random, layers = np.random.default_rng(seed), [Layer("Input", "in", [], ["b0"])]
    for n in range(megabytes * 10**6 // (WIDTH * WIDTH * 9 * (2 if storage == "fp16" else 4))):
        layer = Layer("Convolution", f"conv{n}", [f"b{n}"], [f"b{n + 1}"])
        layer.weights["weight"] = blob = Blob.of(random.standard_normal((WIDTH, WIDTH, 3, 3), "f4") / 34, storage)
        layer["num_output"], layer["kernel_w"], layer["pad_left"], layer["weight_data_size"] = WIDTH, 3, 1, blob.size
        layers.append(layer)
    Model(layers).write(path)


def seconds(folder: str, *args: str) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *args], cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


CASES = {
    "blend": ("-m", "pipeline", "blend", "a.param", "b.param", "--alpha", "0.3", "--out", "mix.param"),
    "read and write": ("-c", "import pipeline; pipeline.read_ncnn('a.param').write('copy.param')"),
    "inspect": ("-m", "pipeline", "inspect", "a.param"),
    "shutil.copy": ("-c", "import shutil; shutil.copy('a.bin', 'copy.bin')"),
}

if __name__ == "__main__":
    for megabytes, storage in ((6, "fp16"), (60, "fp16"), (60, "fp32"), (600, "fp16")):
        with tempfile.TemporaryDirectory() as folder:
            for seed, name in enumerate("ab"):
                write(Path(folder, f"{name}.param"), megabytes, storage, seed)
            found = (f"{case} {seconds(folder, *args):.2f} s" for case, args in CASES.items())
            print(f"{megabytes} MB in {storage}:", "; ".join(found), flush=True)
