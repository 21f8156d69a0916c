"""A converted folder's five best answers for each photo, through its own processor."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import torch
from PIL import Image, UnidentifiedImageError

from pipeline.errors import CheckError, InputError
from pipeline.models import pretrained

BATCH_SIZES = {"cpu": 8, "cuda": 64}  # on a CPU, larger batches fall out of its caches and are slower
MAX_ASPECT_RATIO = 200  # resizing by the shortest edge takes memory in proportion

# Turns a photo upright and drops its alpha, as `pipeline()` does.
_DECODER = datasets.Image(mode="RGB")


class Answer(NamedTuple):
    sha256: str
    top5: list[int]
    probability: float


def answers(folder: Path, photos: Iterable[tuple[str, bytes]], device: torch.device) -> Iterator[Answer]:
    """One answer per (name, encoded photo), in order."""
    model, processor = pretrained.model(folder, device), pretrained.processor(folder)

    def pixels(photo: tuple[str, bytes]) -> Any:
        return processor(_decode(*photo), return_tensors="pt").pixel_values

    remaining = iter(photos)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        while batch := list(islice(remaining, BATCH_SIZES[device.type])):
            logits = model(torch.cat(list(pool.map(pixels, batch))).to(device)).logits.cpu()
            for (name, content), row in zip(batch, logits, strict=True):
                if not row.isfinite().all():
                    raise CheckError(f"The model's logits for {name} are not finite.", "Check the source's weights.")
                top5 = row.topk(5).indices.tolist()
                yield Answer(hashlib.sha256(content).hexdigest(), top5, row.softmax(0).max().item())


def _decode(name: str, content: bytes) -> Image.Image:
    remedy = "Replace or remove it; no photo is skipped."
    try:
        image: Image.Image = _DECODER.decode_example({"path": None, "bytes": content})
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is in no format that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the photo {name}: {reason}.", remedy) from error
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise InputError(f"The photo {name} is over {MAX_ASPECT_RATIO} times as long as it is wide.", remedy)
    return image
