"""Any image classifier on disk, with its own preprocessing and its classes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from pipeline.core.errors import InputError
from pipeline.models import labels, loading, probes
from pipeline.models.families import rules, swin
from pipeline.models.loading import Transform
from pipeline.models.records import ModelFiles

type Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Classifier:
    module: Any  # in fp32 on the CPU; nothing changes it
    transform: Transform
    names: list[str]
    label_set: str | None
    swin_weights: Weights | None  # under timm's names
    probe: torch.Tensor
    probe_logits: torch.Tensor  # what the untouched model answers


def load(model: ModelFiles) -> Classifier:
    with loading.explained(
        f"The model in {model.folder} does not load and run as an image classifier",
        "Give a Transformers or timm classifier of RGB photos, with its processor.",
    ):
        loading.require_plain(model)
        module, transform = loading.module(model), loading.transform(model)
        if not loading.outputs(model):
            raise InputError("The model has no classifier head.", "Give one that was trained to classify.")
        probe = probes.batch(transform)
        with torch.no_grad():
            logits = loading.output(module(probe))
        label_set, names = model.label_set, labels.carried(loading.config(model))
        if not label_set and not names:
            label_set = loading.labels_of(model).label_set

    outputs = logits.shape[-1]
    names = labels.display_names(label_set) if label_set else names or labels.placeholders(outputs)
    if len(names) != outputs:
        raise InputError(
            f"The model has {outputs:,} outputs, and {label_set or 'its config'} has {len(names):,} classes.",
            "Correct its labels, or --labels.",
        )
    return Classifier(module, transform, names, label_set, _swin_weights(model, module), probe, logits)


def _swin_weights(model: ModelFiles, module: Any) -> Weights | None:
    if type(module) is swin.FAMILY.timm_class:
        return dict(module.state_dict())
    if type(module).__name__ == swin.FAMILY.classifier:
        with suppress(rules.RuleError):  # a variant, which runs by its own code
            return {name: t.float() for name, t in rules.backward(swin.RULES, loading.stored(model)).items()}
    return None
