"""A task that a tiny network learns in a second, and gets wrong with another mean: how bright is the photo?"""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

from tests.support import photos

NAMES = ["Night", "dusk", "noon"]  # as torchvision sorts their folders, which is not how timm does
MEAN, STD = [0.5] * 3, [0.5] * 3
RECIPE = f"""
configure:
  {{input_size: 32, crop_pct: 0.8, crop_mode: center, interpolation: bilinear, mean: {MEAN}, std: {STD}}}
"""


def transform(mean=MEAN, std=STD):
    steps = [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(mean, std)]
    return transforms.Compose(steps)


def write(root, each=16):
    """Writes `train` and `val` folders below `root`."""
    random, files = np.random.default_rng(0), {}
    for split in ("train", "val"):
        for name, level in zip(NAMES, (150, 185, 220), strict=True):
            for number in range(each):
                pixels = random.normal(level, 12, (48, 60, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
                files[f"{split}/{name}/{number}.png"] = stream.getvalue()
    return photos.write(Path(root), files)


def dataset(folder, through=None):
    return datasets.ImageFolder(folder, through or transform())


def batch(photos):
    """All photos of a dataset as one batch, and their classes."""
    return next(iter(torch.utils.data.DataLoader(photos, len(photos))))


def train(model, photos, steps=40):
    pixels, classes = batch(photos)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(pixels), classes).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([pixels], model)  # So few steps leave the running statistics behind.
    return model.eval()
