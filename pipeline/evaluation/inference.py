"""A converted folder's five best answers for each photo, through its own processor."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.errors import CheckError
from pipeline.evaluation import decoding
from pipeline.models import pretrained

BATCH_SIZES = {"cpu": 8, "cuda": 64}  # on a CPU, larger batches fall out of its caches and are slower


class Answer(NamedTuple):
    sha256: str
    top5: list[int]
    probability: float


def answers(folder: Path, photos: Iterable[tuple[str, bytes]], device: torch.device) -> Iterator[Answer]:
    """One answer per (name, encoded photo), in order."""
    model, processor = pretrained.model(folder, device), pretrained.processor(folder)

    def pixels(photo: tuple[str, bytes]) -> Any:
        return processor(decoding.decode(*photo), return_tensors="pt").pixel_values

    remaining = iter(photos)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        while batch := list(islice(remaining, BATCH_SIZES[device.type])):
            logits = model(torch.cat(list(pool.map(pixels, batch))).to(device)).logits.cpu()
            for (name, content), row in zip(batch, logits, strict=True):
                if not row.isfinite().all():
                    raise CheckError(f"The model's logits for {name} are not finite.", "Check the source's weights.")
                top5 = row.topk(5).indices.tolist()
                yield Answer(hashlib.sha256(content).hexdigest(), top5, row.softmax(0).max().item())
