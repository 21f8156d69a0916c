"""A converted folder, loaded from disk the way that its consumers load it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging


@contextmanager
def _without_loading_bar() -> Iterator[None]:
    def hidden(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return factory(*args, **kwargs | {"disable": True})

    before = logging.set_tqdm_hook(hidden)
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)


def model_and_report(folder: Path, **settings: Any) -> tuple[Any, dict[str, Any]]:
    """The model, and Transformers' report of the keys that did not load."""
    with _without_loading_bar():
        model, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **settings
        )
    return model, report


def model(folder: Path, device: torch.device) -> Any:
    return model_and_report(folder)[0].to(device)


def processor(folder: Path) -> Any:
    # The PIL back end is the one whose pixels are timm's.
    return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def classifier(folder: Path, device: torch.device) -> Any:
    with _without_loading_bar():
        return transformers.pipeline("image-classification", str(folder), device=device)
