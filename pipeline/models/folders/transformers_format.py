"""A model in Transformers' format."""

from functools import cached_property
from typing import Any

import torch

from pipeline.core.errors import InputError
from pipeline.models import labels, pretrained
from pipeline.models.folders.base import ModelFolder, Transform
from pipeline.tasks.base import PROJECTING_CLASS

# Config entries with these endings matter only to training or to a reader.
_NOT_COMPUTED_WITH = ("dtype", "_version", "_name_or_path", "id2label", "label2id", "_rate", "_prob", "_range")


class TransformersFolder(ModelFolder):
    """A folder that one of Transformers' own model classes loads."""

    format = "transformers"

    @cached_property
    def full_config(self) -> Any:
        """The config as Transformers reads it, with its defaults."""
        return pretrained.config(self.path)

    @cached_property
    def outputs(self) -> int:
        classes = self.config.get("architectures") or ["ForImageClassification"]
        return int(self.full_config.num_labels) if "ForImageClassification" in classes[0] else 0

    @cached_property
    def projection(self) -> int:  # type: ignore[override]
        return int(self.full_config.projection_dim) if self.config.get("architectures") == [PROJECTING_CLASS] else 0

    @property
    def channels(self) -> int:
        return int(self.config.get("num_channels", 3))

    def preprocessing_settings(self) -> dict[str, Any]:
        return dict(pretrained.processor(self.path).to_dict())

    def network_settings(self) -> dict[str, Any]:
        settings = {"model_type": self.full_config.model_type} | self.full_config.to_dict()
        return {key: value for key, value in settings.items() if not key.endswith(_NOT_COMPUTED_WITH)}

    def transform(self) -> Transform:
        return self.published_transform()

    def load(self) -> Any:
        self._refuse_legacy_weights()
        loaded, report = self.load_in_transformers(dtype=torch.float32)
        if absent := sorted(report["missing_keys"]):
            raise InputError(
                f"The model's files lack {len(absent)} of its tensors, such as {absent[0]}.",
                "Give a whole model: Transformers would leave these random.",
            )
        return loaded

    def load_as_consumer(self) -> Any:
        return self.load_in_transformers()[0]

    def require_safe(self) -> None:
        super().require_safe()
        config = pretrained.config(self.path)  # It raises if the config needs remote code.
        # A classifier that was made from such a model keeps the config of the tower that it has dropped.
        is_classifier = "ForImageClassification" in str(self.config.get("architectures"))
        if {"text_config", "decoder"} & config.sub_configs.keys() and not is_classifier:
            raise InputError(
                f"The model is a {config.model_type} with a text tower, and hubship takes models of images alone.",
                "Give timm's name of its image tower, or a classifier that was fine-tuned from it.",
            )

    def label_maps(self) -> tuple[list[str], dict[str, int]]:
        if "id2label" not in self.config and self.outputs:  # Transformers does not save its two default placeholders.
            return super().label_maps()
        label2id = self.config.get("label2id") or {}
        return labels.in_config(self.config), {name: int(index) for name, index in label2id.items()}
