"""Any image classifier on disk, loaded by its own library and with its own preprocessing."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data import create_transform, infer_imagenet_subset, resolve_model_data_config

from pipeline.errors import HubshipError, InputError
from pipeline.families import rules, swin
from pipeline.models import devices, labels, pretrained, probes
from pipeline.records import CONFIG, WEIGHTS, Model
from pipeline.sources import timm_model

Transform = Callable[[Image.Image], torch.Tensor]
Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Classifier:
    module: Any  # in fp32 on the CPU; nothing changes it
    transform: Transform
    names: list[str]
    label_set: str | None
    swin_weights: Weights | None  # under timm's names
    probe: torch.Tensor
    probe_logits: torch.Tensor  # what the untouched model answers


def logits_of(output: Any) -> torch.Tensor:
    logits: torch.Tensor = getattr(output, "logits", output)
    return logits


def load(model: Model) -> Classifier:
    try:
        config = {} if model.timm_name else json.loads((model.folder / CONFIG).read_bytes())
        in_timm = model.timm_name or "pretrained_cfg" in config
        module, transform, names, swin_weights = _timm(model, config) if in_timm else _transformers(model)
        probe = probes.batch(transform)
        with torch.no_grad():
            logits = logits_of(module(probe))
    except Exception as error:  # the libraries raise many types on files that they cannot use
        if isinstance(error, HubshipError) or devices.is_out_of_memory(error):
            raise
        raise InputError(
            f"The model in {model.folder} does not load and run as an image classifier: {str(error)[:400]}",
            "Give a Transformers or timm classifier of RGB photos, with its processor. No remote code is run.",
        ) from error

    outputs = logits.shape[-1]
    # Without names, timm's own rule: its heads of an ImageNet's size are that ImageNet's.
    label_set = model.label_set or (infer_imagenet_subset({"num_classes": outputs}) if not names else None)
    names = labels.display_names(label_set) if label_set else names or [f"LABEL_{n}" for n in range(outputs)]
    if len(names) != outputs:
        raise InputError(
            f"The model has {outputs:,} outputs, and {label_set or 'its config'} has {len(names):,} classes.",
            "Correct its labels, or --labels.",
        )
    return Classifier(module, transform, names, label_set, swin_weights, probe, logits)


def _timm(model: Model, config: dict[str, Any]) -> tuple[Any, Transform, list[str], Weights | None]:
    module = (
        timm_model.load(model.timm_name, model.files[WEIGHTS].path)
        if model.timm_name
        else timm_model.load_folder(model.folder)
    )
    if not module.num_classes:
        raise InputError("The model has no classifier head.", "Give one that was trained to classify.")
    names = module.pretrained_cfg.get("label_names") or config.get("id2label") or []
    if isinstance(names, dict):
        names = [names[str(index)] for index in range(len(names))]
    weights = module.state_dict() if type(module) is swin.FAMILY.timm_class else None
    return module, create_transform(**resolve_model_data_config(module)), list(map(str, names)), weights


def _transformers(model: Model) -> tuple[Any, Transform, list[str], Weights | None]:
    module, report = pretrained.model_and_report(model.folder, dtype=torch.float32)
    if absent := sorted(report["missing_keys"]):  # Transformers leaves them random
        raise InputError(
            f"The model's files lack {len(absent)} of its tensors, such as {absent[0]}.",
            "Give a whole classifier; a backbone without its head cannot be scored.",
        )
    processor = pretrained.processor(model.folder)
    names = [str(module.config.id2label[index]) for index in range(len(module.config.id2label))]
    weights = None
    if module.config.model_type == swin.FAMILY.name and WEIGHTS in model.files:
        with suppress(rules.RuleError):  # a variant, which runs by its own code
            stored = rules.backward(swin.RULES, load_file(model.files[WEIGHTS].path))
            weights = {name: tensor.float() for name, tensor in stored.items()}
    return module, lambda image: processor(image, return_tensors="pt").pixel_values[0], names, weights
