"""Photos with any of a red, a green and a blue square, which a tiny network learns in a second but not fully."""

import io
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from tests.support import photos, shades

COLOURS = ["red", "green", "blue"]


def made(count, seed):
    """Returns encoded photos, and for each a 1 or 0 per colour. The squares are often too faint to see."""
    random, encoded = np.random.default_rng(seed), []
    truths = random.integers(0, 2, (count, 3))
    for has in truths:
        pixels = random.normal(110 + random.normal(0, 6, 3), 25, (40, 40, 3))
        for channel in has.nonzero()[0]:
            top, left = random.integers(4, 20, 2)
            pixels[top : top + 16, left : left + 16, channel] += random.uniform(5, 110)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(stream := io.BytesIO(), "PNG")
        encoded.append(stream.getvalue())
    return encoded, truths


def pixels(encoded):
    return torch.stack([shades.transform()(Image.open(io.BytesIO(photo))) for photo in encoded])


def trained(outputs):
    """Returns a ResNet that was trained with binary cross-entropy on the first `outputs` colours."""
    torch.manual_seed(0)
    model, (encoded, truths) = timm.create_model("test_resnet", num_classes=outputs), made(128, 0)
    inputs, optimizer = pixels(encoded), torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(20):
        optimizer.zero_grad()
        targets = torch.tensor(truths[:, :outputs]).float()
        torch.nn.functional.binary_cross_entropy_with_logits(model(inputs), targets).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([inputs], model)
    return model.eval()


def in_folders(root, encoded, names):
    return photos.write(Path(root), {f"{names[n]}/{n}.png": photo for n, photo in enumerate(encoded)})


def in_table(root, encoded, truths):
    photos.write(Path(root), {f"images/{n}.png": photo for n, photo in enumerate(encoded)})
    rows = [f"{n}.png,{','.join(map(str, row))}" for n, row in enumerate(truths)]
    Path(root, "val.csv").write_text("\n".join([f"filename,{','.join(COLOURS)}", *rows, ""]))
    return Path(root, "val.csv")
