"""A folder, loaded by Transformers the way that its consumers load it. No code from it, or from the Hub, is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging

# A config can name an attention kernel on the Hub, which Transformers would download and run.
_OWN_ATTENTION = {"attn_implementation": None}
_OWN_CODE_ONLY = _OWN_ATTENTION | {"use_kernels": False}  # on a GPU, it would do so for the activations unasked


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the loading bar, and without warnings about what the checks report themselves."""

    def hidden(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return factory(*args, **kwargs | {"disable": True})

    before, verbosity = logging.set_tqdm_hook(hidden), logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)
        logging.set_verbosity(verbosity)


def config(folder: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, **_OWN_ATTENTION)


def model_and_report(folder: Path, auto_class: str, **settings: Any) -> tuple[Any, dict[str, Any]]:
    """The model, and Transformers' report of the keys that did not load."""
    with _quietly():
        model, report = getattr(transformers, auto_class).from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **_OWN_CODE_ONLY, **settings
        )
    return model, report


def processor(folder: Path) -> Any:
    # The PIL back end is the one whose pixels are timm's.
    return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def pipeline(task: str, folder: Path, device: torch.device) -> Any:
    with _quietly():
        return transformers.pipeline(
            task, str(folder), device=device, trust_remote_code=False, model_kwargs=dict(_OWN_CODE_ONLY)
        )
