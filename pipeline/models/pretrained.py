"""Load a folder with Transformers as its users do, but never run code from the folder or from the Hub.

Transformers is imported on first use, which a model in timm's format need not wait for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

# A config can name an attention kernel on the Hub, which Transformers would download and run.
_BUILT_IN_ATTENTION = {"attn_implementation": None}
# On a GPU it would also download kernels for the activations, without being asked.
_BUILT_IN_CODE_ONLY = _BUILT_IN_ATTENTION | {"use_kernels": False}


def _exported(name: str) -> Any:
    """Return what Transformers exports under this name."""
    return getattr(import_module("transformers"), name)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide Transformers' loading bar, and its warnings about problems that the checks report themselves."""
    from transformers.utils import logging

    def disabled_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return factory(*args, **kwargs | {"disable": True})

    previous_hook, verbosity = logging.set_tqdm_hook(disabled_bar), logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous_hook)
        logging.set_verbosity(verbosity)


def config(folder: Path) -> Any:
    """Return the folder's config, as `AutoConfig` loads it."""
    with _quietly():
        return _exported("AutoConfig").from_pretrained(folder, trust_remote_code=False, **_BUILT_IN_ATTENTION)


def image_size(config: Any) -> tuple[int, int] | None:
    """Return the (height, width) that a config is made for, if it states one."""
    size = getattr(getattr(config, "vision_config", config), "image_size", None)
    if isinstance(size, int):
        return size, size
    return (size[-2], size[-1]) if size else None


def save(model: Any, folder: Path) -> None:
    """Save a model as one file of weights, with the names that Transformers uses on disk."""
    with _quietly():
        model.save_pretrained(folder)


def skeleton(config: Any, class_name: str) -> Any:
    """Return the model without weights, as an Auto class or a model class of Transformers builds it."""
    kind = _exported(class_name)
    with torch.device("meta"):
        model = kind.from_config(config, trust_remote_code=False) if hasattr(kind, "from_config") else kind(config)
    return model.eval()


def model_and_report(folder: Path, auto_class: str, **settings: Any) -> tuple[Any, dict[str, Any]]:
    """Return the model as the Auto class loads it, and Transformers' report of the keys that did not load."""
    with _quietly():
        model, report = _exported(auto_class).from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **_BUILT_IN_CODE_ONLY, **settings
        )
    return model, report


def processor(folder: Path, backend: str | None = "pil") -> Any:
    """Return the folder's image processor. The PIL back end's pixels equal timm's, and None is the default one."""
    return _exported("AutoImageProcessor").from_pretrained(folder, backend=backend, trust_remote_code=False)


def pipeline(task: str, folder: Path, device: torch.device) -> Any:
    """Return Transformers' `pipeline()` for the folder, with its default image processor."""
    with _quietly():
        return _exported("pipeline")(
            task, str(folder), device=device, trust_remote_code=False, model_kwargs=dict(_BUILT_IN_CODE_ONLY)
        )
