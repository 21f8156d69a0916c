"""hubship: release timm models to the Hugging Face Hub. What is published is what was proven."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.api import *  # noqa: F403

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this as it is imported.

__version__ = "0.1.0"
__all__ = [
    "Audit", "CheckError", "Comparison", "Evaluation", "HubshipError", "InputError", "Result", "ServiceError",
    "blend", "cache", "collect", "compare", "curves", "evaluate", "inspect", "list_models", "load_checkpoint", "push",
    "read_keras", "read_ncnn", "run", "run_all", "verify",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import the API on first use, because `python -m pipeline --help` runs this file too."""
    if name in __all__:
        return getattr(import_module("pipeline.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
