"""ncnn files, written without our own writer."""

import struct

import numpy as np

TAGS = {"fp32": 0, "fp16": 0x01306B47, "int8": 0x000D4B38}

UPSCALER = """7767517
4 4
Input            in    0 1 data
Convolution      conv1 1 1 data a 0=5 1=3 5=1 6=135 9=2 -23310=1,0.100000
Convolution      conv2 1 1 a b 0=12 1=1 6=60
PixelShuffle     up    1 1 b output 0=2
"""
CLASSIFIER = """7767517
3 3
Input in 0 1 data 0=60 1=60 2=1
Pooling pool 1 1 data a 0=1 1=16 2=16 5=1
InnerProduct fc 1 1 a scores 0=3 1=1 2=75
"""


def blob(values, storage):
    data = np.asarray(values).astype({"fp16": "<f2", "int8": "i1"}.get(storage, "<f4")).tobytes()
    return (struct.pack("<I", TAGS[storage]) if storage != "raw" else b"") + data + b"\0" * (-len(data) % 4)


def save(path, text, *blobs):
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    path.with_suffix(".bin").write_bytes(b"".join(blobs))
    return path


def upscaler(path, seed=0, storage="fp16", text=UPSCALER):
    """Its path, and its weights as they are stored."""
    random = np.random.RandomState(seed)
    arrays = [random.randn(*shape).astype("f2").astype("f4") for shape in ((5, 3, 3, 3), (5,), (12, 5, 1, 1))]
    return save(path, text, *map(blob, arrays, (storage, "raw", storage), strict=True)), arrays


def classifier(path):
    """It takes 80 x 80 pixels, whatever its first line says."""
    return save(path, CLASSIFIER, blob(np.arange(75) / 75, "fp32"), blob([0, 0, 0], "raw"))
