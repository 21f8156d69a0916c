"""Random models of a given size, in each format. Run as a script, since a child's peak memory starts at its parent's.

Usage: python benchmarks/inputs.py FOLDER TIMES
"""

import os
import sys
from argparse import Namespace
from pathlib import Path

import logs
import numpy as np
import timm
import torch
from timm.models._hub import save_for_hf

from pipeline.formats.ncnn.blob import Blob
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.ncnn.model import Model

WIDTH = 128


def ncnn(path: Path, megabytes: int, seed: int) -> None:
    random, layers = np.random.default_rng(seed), [Layer("Input", "in", [], ["b0"])]
    for n in range(megabytes * 10**6 // (WIDTH * WIDTH * 9 * 2)):
        layer = Layer("Convolution", f"conv{n}", [f"b{n}"], [f"b{n + 1}"])
        layer.weights["weight"] = blob = Blob.of(random.standard_normal((WIDTH, WIDTH, 3, 3), "f4") / 34, "fp16")
        layer["num_output"], layer["kernel_w"], layer["pad_left"], layer["weight_data_size"] = WIDTH, 3, 1, blob.size
        layers.append(layer)
    Model(layers).write(path)


def run(folder: Path, architecture: str) -> None:
    """Two epochs with their optimizer, as timm saves them, and the model as a folder beside it."""
    (folder / "run").mkdir()
    (folder / "run" / "summary.csv").write_text("epoch,train_loss,eval_top1\n0,2.5,70.5\n1,2.1,60.5\n")
    for epoch in range(2):
        model = timm.create_model(architecture)
        moments = {key: torch.zeros_like(tensor) for key, tensor in model.state_dict().items()}
        saved = {"epoch": epoch, "version": 2, "args": Namespace(model=architecture), "optimizer": moments}
        torch.save(saved | {"state_dict": model.state_dict()}, folder / "run" / f"checkpoint-{epoch}.pth.tar")
    (folder / "model").mkdir()
    save_for_hf(model, str(folder / "model"), safe_serialization=True)


def keras_file(path: Path, megabytes: int) -> None:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    stack = [keras.layers.Conv2D(512, 3, padding="same") for _ in range(megabytes * 10**6 // (512 * 512 * 9 * 4))]
    keras.Sequential([keras.Input((8, 8, 512)), *stack]).save(path)


if __name__ == "__main__":
    folder, times = Path(sys.argv[1]), int(sys.argv[2])
    for seed, name in enumerate("ab"):
        ncnn(folder / f"{name}.param", 6 * times, seed)
    run(folder, "resnet26" if times == 1 else "convnext_large")
    keras_file(folder / "model.keras", 20 * times)
    logs.write(folder / "log.txt", logs.swin, 5_000_000 * times)
