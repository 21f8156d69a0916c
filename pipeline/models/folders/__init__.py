"""A model folder, as its own library loads it. There is one class for timm's format and one for Transformers'."""

import json

from pipeline.core.filenames import CONFIG
from pipeline.models.folders.base import ModelFolder
from pipeline.models.folders.timm_format import TimmFolder, TimmTag
from pipeline.models.folders.transformers_format import TransformersFolder
from pipeline.models.records import ModelFiles

__all__ = ["ModelFolder", "TimmFolder", "TransformersFolder", "of"]


def of(model: ModelFiles) -> ModelFolder:
    """Read the model's config, and return the folder of the class that fits its format."""
    config = dict(json.loads((model.folder / CONFIG).read_bytes())) if CONFIG in model.files else {}
    if model.timm_name:
        return TimmTag(model, config)
    is_timm = "pretrained_cfg" in config or "architecture" in config
    return TimmFolder(model, config) if is_timm else TransformersFolder(model, config)
