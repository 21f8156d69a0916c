"""Defines a model folder: what can be asked of a model on disk, whichever format it has."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file

from pipeline import tasks
from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG
from pipeline.formats import legacy_checkpoint
from pipeline.models import config_names, labels, pretrained, probes
from pipeline.models.records import Format, ModelFiles
from pipeline.recipe.values import NO_LABELS, GivenLabels
from pipeline.tasks.base import Labels

type Transform = Callable[[Image.Image], torch.Tensor]

_SIDES = "input_size test_input_size img_size image_size size crop_size shortest_edge height width"
_LIMITS = dict.fromkeys(_SIDES.split(), limits.MAX_SIDE) | dict.fromkeys(
    ("num_classes", "num_labels"), limits.MAX_CLASSES
)


class ModelFolder(ABC):
    """A model's files, with their `config.json` parsed. Only the methods that return tensors need the weights."""

    format: Format
    projection = 0  # the size of CLIP's embedding, in a model that Transformers' own class projects to it

    def __init__(self, model: ModelFiles, config: dict[str, Any]) -> None:
        self.model, self.path, self.config = model, model.folder, config

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The size of the head, or 0 for a backbone."""

    @property
    @abstractmethod
    def channels(self) -> int:
        """The number of channels in the model's input."""

    @abstractmethod
    def preprocessing_settings(self) -> dict[str, Any]:
        """Return the settings for `preprocessing.read`, with the library's defaults filled in."""

    @abstractmethod
    def network_settings(self) -> dict[str, Any]:
        """Return the settings that decide what the network computes."""

    @abstractmethod
    def transform(self) -> Transform:
        """Return the function with which the model's own library turns an image into its input."""

    @abstractmethod
    def load(self) -> Any:
        """Load the model in fp32 on the CPU. A tensor that the files lack is an error."""

    def require_safe(self) -> None:
        """Refuse a model that loads only with code or files from elsewhere, or that is past hubship's limits."""
        if self.config.get("quantization_config"):
            raise InputError("The model is quantised, and may load kernels from the Hub.", "Give the unquantised one.")
        # The libraries would make a name for each class, and the checks an image of each size.
        files = (file for name, file in self.model.files.items() if name.endswith(CONFIG))
        documents = [json.loads(file.path.read_bytes()) for file in files]
        for document in documents:
            documents += [value for key, value in document.items() if isinstance(value, dict) and key != "label2id"]
            for key in document.keys() & _LIMITS.keys():
                for value in document[key] if isinstance(document[key], list) else [document[key]]:
                    if isinstance(value, int) and value > _LIMITS[key]:
                        raise InputError(f"The model's {key} is {value:,}.", f"hubship takes up to {_LIMITS[key]:,}.")

    def labels(self, given: GivenLabels = None) -> Labels:
        """Return the model's labels. `given` is what `--labels` stands for, and it replaces those of the config."""
        config = self._config_of_labels()
        if given and given != NO_LABELS:
            found = labels.from_option(given, self.outputs)
        else:
            found = labels.identify(
                self.outputs, config_names.classes_in_config(config), by_size=self._size_implies_imagenet()
            )
        independent = config_names.are_independent(config, found.label_set) if self.outputs else None
        return found.model_copy(update={"independent": independent})

    def label_maps(self) -> tuple[list[str], dict[str, int]]:
        """Return each output's name and `label2id`, as Transformers derives them."""
        config = pretrained.config(self.path)
        return list(map(str, config.id2label.values())), config.label2id or {}

    def published_transform(self) -> Transform:
        """Return the transform that consumers get from `AutoImageProcessor`."""
        return processed_by(pretrained.processor(self.path), self.channels)

    def default_transform(self) -> Transform:
        """Return the transform of `pipeline()`, whose default back end resizes a few levels away from Pillow."""
        return processed_by(pretrained.processor(self.path, backend=None), self.channels)

    def load_in_transformers(self, **settings: Any) -> tuple[Any, dict[str, Any]]:
        """Load the model through its Auto class. Return it with the report of the keys that did not load."""
        task = tasks.of(Labels(outputs=self.outputs, projects=bool(self.projection)))
        return pretrained.model_and_report(self.path, task.auto_class, **settings)

    def load_as_consumer(self) -> Any:
        """Load the model with its own library's defaults, which may choose another precision or leave gaps."""
        return self.load()

    def stored_tensors(self) -> dict[str, torch.Tensor]:
        """Return the tensors under their names on disk. A `.safetensors` file is mapped rather than read."""
        self._refuse_legacy_weights()
        tensors: dict[str, torch.Tensor] = {}
        for name in self.model.files:
            if name.endswith(".safetensors"):
                tensors |= load_file(self.path / name)
            elif name.endswith(".bin"):
                tensors |= torch.load(self.path / name, map_location="cpu", weights_only=True)
        return tensors

    def _config_of_labels(self) -> dict[str, Any]:
        return self.config

    def _size_implies_imagenet(self) -> bool:
        """Return whether an unnamed head of an ImageNet's size has that ImageNet's classes."""
        return False

    def _refuse_legacy_weights(self) -> None:
        """Refuse weights that the libraries no longer load. They would blame the file's content and not its age."""
        for name, file in self.model.files.items():
            if legacy_checkpoint.is_legacy(file.path):
                raise InputError(
                    f"The model's {name} has the format from before PyTorch 1.6, which opens only by running its code.",
                    "If you trust it, load it with `weights_only=False`, and save it again with `torch.save`.",
                )


def processed_by(image_processor: Any, channels: int) -> Transform:
    """Return a Transformers image processor as a transform."""
    return lambda image: image_processor(probes.with_channels(image, channels), return_tensors="pt").pixel_values[0]


def output_of(result: Any) -> torch.Tensor:
    """Return the logits, or a backbone's pooled features, from the result of either library's forward pass."""
    if not isinstance(result, torch.Tensor):
        result = result.get("logits", result.get("image_embeds", result.get("pooler_output")))
    return torch.flatten(result, 1)
