"""A model on disk in either library's format, as that library loads it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data import create_transform, resolve_data_config
from timm.models._hub import load_model_config_from_path

from pipeline.core import limits, machine_failures
from pipeline.core.errors import HubshipError, InputError
from pipeline.core.filenames import CONFIG
from pipeline.formats import legacy_checkpoint
from pipeline.models import families, labels, local_paths, pretrained, probes, processor, timm_model
from pipeline.models.families import rules
from pipeline.models.records import Blueprint, ModelFiles
from pipeline.sources import label_file
from pipeline.sources.records import ModelSource
from pipeline.tasks.base import Labels

type Transform = Callable[[Image.Image], torch.Tensor]

_WHERE_FROM = {"url", "file", "state_dict", "hf_hub_id", "hf_hub_filename", "source", "custom_load", "architecture"}
_SIDES = (
    "input_size",
    "test_input_size",
    "img_size",
    "image_size",
    "size",
    "crop_size",
    "shortest_edge",
    "height",
    "width",
)
_LIMITS = dict.fromkeys(_SIDES, limits.MAX_SIDE) | dict.fromkeys(("num_classes", "num_labels"), limits.MAX_CLASSES)
_LABELLING = {"label_names", "label_descriptions"}


@contextmanager
def explained(what: str, remedy: str) -> Iterator[None]:
    """The libraries raise many types on files that they cannot use."""
    try:
        yield
    except Exception as error:
        if isinstance(error, HubshipError):
            raise
        machine_failures.raise_if_one(error)
        raise InputError(f"{what}: {str(error)[:400]}", f"{remedy} No remote code is run.") from error


def config(model: ModelFiles) -> dict[str, Any]:
    return dict(json.loads((model.folder / CONFIG).read_bytes())) if CONFIG in model.files else {}


def is_timm(model: ModelFiles) -> bool:
    return bool(model.timm_name) or not {"pretrained_cfg", "architecture"}.isdisjoint(config(model))


def require_plain(model: ModelFiles) -> None:
    """Refuses what Transformers can load only with code from elsewhere."""
    if config(model).get("quantization_config"):
        raise InputError("The model is quantised, and may load kernels from the Hub.", "Give the unquantised one.")
    _require_within_limits(model)
    if is_timm(model):
        blueprint(model)
        if loaders := timm_model.LOADING_ARGUMENTS.intersection(config(model).get("model_args") or ()):
            raise InputError(f"The model's config would load other files, by {min(loaders)}.", "Remove that entry.")
    else:
        pretrained.config(model.folder)


def _require_within_limits(model: ModelFiles) -> None:
    """The libraries would make a name for each class, and a probe of that size."""
    documents = [json.loads(file.path.read_bytes()) for name, file in model.files.items() if name.endswith(CONFIG)]
    for document in documents:
        documents += [value for value in document.values() if isinstance(value, dict)]
        for key in document.keys() & _LIMITS.keys():
            for value in document[key] if isinstance(document[key], list) else [document[key]]:
                if isinstance(value, int) and value > _LIMITS[key]:
                    raise InputError(f"The model's {key} is {value:,}.", f"hubship takes up to {_LIMITS[key]:,}.")


def blueprint(model: ModelFiles) -> Blueprint:
    """Of a model in timm's format."""
    if model.timm_name:
        cfg, model_args = timm.get_pretrained_cfg(model.timm_name).to_dict(), {}
        architecture = cfg["architecture"]
    else:
        cfg, architecture, model_args = load_model_config_from_path(model.folder)
        if not timm.is_model(architecture):  # Transformers would take it as a path, or as another repo
            raise InputError(f"timm {timm.__version__} has no architecture {architecture!r}.", "Try a newer timm.")
        cfg.setdefault("num_classes", 1000)
    kept = {key: value for key, value in cfg.items() if value is not None and key not in _WHERE_FROM | _LABELLING}
    kept = processor.at_resolution(local_paths.without(kept), model.resolution)
    return Blueprint(
        architecture=architecture,
        model_args=local_paths.without(model_args),
        pretrained_cfg=json.loads(json.dumps(kept)),
    )


def outputs(model: ModelFiles) -> int:
    """Of the head; 0 for a backbone."""
    if is_timm(model):
        return int(blueprint(model).pretrained_cfg["num_classes"])
    classes = config(model).get("architectures") or ["ForImageClassification"]
    return int(pretrained.config(model.folder).num_labels) if "ForImageClassification" in classes[0] else 0


def labels_of(model: ModelFiles, given: str | Sequence[str] | None = None) -> Labels:
    """`given` is what `--labels` stands for."""
    # DINO trains without labels, and timm gives two such tags a head of ImageNet's size all the same.
    by_size = is_timm(model) and not blueprint(model).pretrained_cfg.get("tag", "").endswith("dino")
    settings = config(model)
    if model.timm_name and "pretrained_cfg" not in settings:  # a few tags lie in the repo of a larger model
        settings = {}
    if given and given != label_file.NONE:
        found = labels.from_option(given, outputs(model))
    else:
        found = labels.identify(outputs(model), labels.carried(settings), by_size=by_size)
    return found.model_copy(update={"independent": settings.get("problem_type") == "multi_label_classification"})


def preprocessing_settings(model: ModelFiles) -> dict[str, Any]:
    """With the library's defaults filled in, for `steps.read`."""
    return blueprint(model).pretrained_cfg if is_timm(model) else dict(pretrained.processor(model.folder).to_dict())


def transform(model: ModelFiles) -> Transform:
    if not is_timm(model):
        return processed_by(pretrained.processor(model.folder), channels(model))
    made, count = timm_transform(model), channels(model)
    return lambda image: made(probes.with_channels(image, count))


def timm_transform(model: ModelFiles) -> Any:
    return create_transform(**resolve_data_config(pretrained_cfg=blueprint(model).pretrained_cfg))


def processed_by(image_processor: Any, channels: int) -> Transform:
    return lambda image: image_processor(probes.with_channels(image, channels), return_tensors="pt").pixel_values[0]


def channels(model: ModelFiles) -> int:
    return int(
        blueprint(model).pretrained_cfg["input_size"][0] if is_timm(model) else config(model).get("num_channels", 3)
    )


def module(model: ModelFiles) -> Any:
    """In fp32 on the CPU, with every tensor from the files."""
    if model.timm_name:
        return timm_model.load(model.timm_name, next(iter(model.files.values())).path)
    _refuse_legacy_weights(model)
    if is_timm(model):
        return timm_model.load_folder(model.folder)
    loaded, report = pretrained.model_and_report(model.folder, head=outputs(model) > 0, dtype=torch.float32)
    if absent := sorted(report["missing_keys"]):  # Transformers leaves them random
        raise InputError(
            f"The model's files lack {len(absent)} of its tensors, such as {absent[0]}.",
            "Give a whole model: Transformers would leave these random.",
        )
    return loaded


def _refuse_legacy_weights(model: ModelFiles) -> None:
    """Refuse a folder that its own library no longer loads, which would blame the file's content and not its age."""
    for name, file in model.files.items():
        if legacy_checkpoint.is_legacy(file.path):
            raise InputError(
                f"The model's {name} has the format from before PyTorch 1.6, which opens only by running its code.",
                "If you trust it, load it with `weights_only=False`, and save it again with `torch.save`.",
            )


def output(result: Any) -> torch.Tensor:
    """The logits, or a backbone's pooled features."""
    found: torch.Tensor = (
        result if isinstance(result, torch.Tensor) else result.get("logits", result.get("pooler_output"))
    )
    return found.flatten(1)


def stored(model: ModelFiles) -> dict[str, torch.Tensor]:
    """Under their names on disk, and mapped from there rather than read."""
    _refuse_legacy_weights(model)
    tensors: dict[str, torch.Tensor] = {}
    for name in model.files:
        if name.endswith(".safetensors"):
            tensors |= load_file(model.folder / name)
        elif name.endswith(".bin"):
            tensors |= torch.load(model.folder / name, map_location="cpu", weights_only=True)
    return tensors


def in_timm(source: ModelSource, model: ModelFiles) -> Any:
    """The source as a timm model, whichever format it has."""
    if is_timm(model):
        return module(model)
    family, skeleton = families.known()[str(source.family)], timm_model.build(source.blueprint)
    with explained(f"The weights of {source.id} do not fit its config", "Give a model as Transformers saves it."):
        known, _ = families.split_by_rules(family, skeleton, stored(model))
        return timm_model.filled(source.blueprint, rules.each_backward(family.rules(skeleton), known))
