"""A model in timm's format: a folder, or the weights of a name in timm's registry."""

import json
from functools import cached_property
from typing import Any

import timm
import torch
from timm.data import create_transform, resolve_data_config
from timm.models._hub import load_model_config_from_path

from pipeline.core.errors import InputError
from pipeline.models import local_paths, probes, processor, timm_model
from pipeline.models.folders.base import ModelFolder, Transform
from pipeline.models.records import Blueprint, ModelFiles
from pipeline.recipe.values import Resolution

# These entries of a `pretrained_cfg` say where the weights came from or name the classes, and build nothing.
_LEFT_OUT = {
    "url", "file", "state_dict", "hf_hub_id", "hf_hub_filename", "source", "custom_load", "architecture",
    "label_names", "label_descriptions",
}  # fmt: skip


class TimmFolder(ModelFolder):
    """A folder whose `config.json` names a timm architecture."""

    format = "timm"

    @cached_property
    def blueprint(self) -> Blueprint:
        """The architecture and settings from which timm builds this model."""
        cfg, architecture, model_args = self._settings()
        kept = {key: value for key, value in cfg.items() if value is not None and key not in _LEFT_OUT}
        kept = processor.at_resolution(local_paths.without(kept), self.model.resolution)
        plain = json.loads(json.dumps(kept))  # Tuples become lists, as they are after the cache.
        return Blueprint(architecture=architecture, model_args=local_paths.without(model_args), pretrained_cfg=plain)

    @property
    def outputs(self) -> int:
        return int(self.blueprint.pretrained_cfg["num_classes"])

    @property
    def channels(self) -> int:
        return int(self.blueprint.pretrained_cfg["input_size"][0])

    def preprocessing_settings(self) -> dict[str, Any]:
        return self.blueprint.pretrained_cfg

    def network_settings(self) -> dict[str, Any]:
        return {"architecture": self.blueprint.architecture.partition(".")[0]} | self.blueprint.model_args

    def timm_transform(self) -> Any:
        """Return timm's own transform, which is a torchvision `Compose`."""
        return create_transform(**resolve_data_config(pretrained_cfg=self.blueprint.pretrained_cfg))

    def transform(self) -> Transform:
        composed = self.timm_transform()
        return lambda image: composed(probes.with_channels(image, self.channels))

    def load(self) -> Any:
        self._refuse_legacy_weights()
        return timm_model.load_folder(self.path)

    def require_safe(self) -> None:
        super().require_safe()
        self._settings()
        if loaders := timm_model.LOADING_ARGUMENTS.intersection(self.config.get("model_args") or ()):
            raise InputError(f"The model's config would load other files, by {min(loaders)}.", "Remove that entry.")

    def _settings(self) -> tuple[dict[str, Any], str, dict[str, Any]]:
        """Return the `pretrained_cfg`, the architecture and the constructor's arguments, as timm reads them."""
        cfg, architecture, model_args = load_model_config_from_path(self.path)
        if not timm.is_model(architecture):  # Transformers would take it for a path or another repo.
            raise InputError(f"timm {timm.__version__} has no architecture {architecture!r}.", "Try a newer timm.")
        cfg.setdefault("num_classes", 1000)
        return cfg, architecture, model_args

    def _size_implies_imagenet(self) -> bool:
        # DINO trains without labels, and timm gives two such tags a head of ImageNet's size all the same.
        return not self.blueprint.pretrained_cfg.get("tag", "").endswith("dino")


class TimmTag(TimmFolder):
    """A pretrained tag, whose settings are in timm's registry and whose only file is its weights."""

    def load(self) -> Any:
        return timm_model.load(str(self.model.timm_name), next(iter(self.model.files.values())).path)

    def stored_tensors(self) -> dict[str, torch.Tensor]:
        """Return the tensors as timm loads them, since a tag's file can have its authors' names."""
        return dict(self.load().state_dict())

    def _settings(self) -> tuple[dict[str, Any], str, dict[str, Any]]:
        cfg = timm.get_pretrained_cfg(self.model.timm_name).to_dict()
        return cfg, cfg["architecture"], {}

    def _config_of_labels(self) -> dict[str, Any]:
        return self.config if "pretrained_cfg" in self.config else {}  # A few tags lie in a larger model's repo.


def blueprint_of_tag(name: str, resolution: Resolution = "train") -> Blueprint:
    """Return the blueprint of a name in timm's registry."""
    return TimmTag(ModelFiles.of_tag(name, resolution), {}).blueprint
