"""Many distinct photos from a few, so that no cache helps a benchmark."""

import random
from itertools import cycle, islice
from multiprocessing import Pool
from pathlib import Path

from PIL import Image, ImageOps


def multiply(source: Path, target: Path, count: int) -> Path:
    """Each is a slightly different crop, mirrored or not, and encoded anew."""
    paths = islice(cycle(sorted(source.glob("*/*"))), count)
    with Pool() as pool:
        pool.starmap(_vary, [(path, target / path.parent.name / f"{n}.jpg", n) for n, path in enumerate(paths)])
    return target


def _vary(source: Path, target: Path, seed: int) -> None:
    draw = random.Random(seed)
    with Image.open(source) as opened:
        image = ImageOps.crop(opened.convert("RGB"), tuple(draw.randint(0, min(opened.size) // 25) for _ in "ltrb"))
    target.parent.mkdir(parents=True, exist_ok=True)
    (ImageOps.mirror(image) if draw.random() < 0.5 else image).save(target, quality=draw.randint(88, 97))
