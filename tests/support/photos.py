"""Labelled synthetic photos, and an oracle that scores them without hubship."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.data import ImageNetInfo
from transformers import AutoImageProcessor, AutoModelForImageClassification

SYNSETS = ImageNetInfo().label_names()
DESCRIPTIONS = ImageNetInfo().label_descriptions()
UNIQUE = [*DESCRIPTIONS[:517], "crane2", *DESCRIPTIONS[518:]]  # `datasets` refuses two cranes


def encoded(seed, mode="RGB", format="JPEG"):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(0, 256, (3, 3, 3), dtype=np.uint8)).resize(random.integers(60, 120, 2))
    stream = io.BytesIO()
    image.convert(mode).save(stream, format)
    return stream.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def plain_loop(release, images):
    """Each encoded image's or file's classes, best first, by the few lines that a consumer would write."""
    model = AutoModelForImageClassification.from_pretrained(release)
    processor = AutoImageProcessor.from_pretrained(release, backend="pil")
    ranks = []
    for image in images:
        opened = Image.open(image if isinstance(image, Path) else io.BytesIO(image))
        with torch.no_grad():
            logits = model(**processor(opened.convert("RGB"), return_tensors="pt")).logits[0]
        ranks.append(logits.argsort(descending=True).tolist())
    return ranks
