"""Loads any image classifier on disk, with its own preprocessing and its classes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import folders, labels, probes
from pipeline.models.families import rules, swin
from pipeline.models.folders.base import ModelFolder, Transform, output_of
from pipeline.models.records import ModelFiles
from pipeline.tasks.base import Labels

type Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Classifier:
    """A loaded model, and its answer for a probe, which every faster engine must reproduce."""

    module: Any  # in fp32 on the CPU; nothing changes it
    transform: Transform
    labels: Labels  # with a name for every output
    swin_weights: Weights | None  # set for a Swin, under timm's names
    probe: torch.Tensor
    probe_logits: torch.Tensor


def load(model: ModelFiles) -> Classifier:
    """Load the model and run it once. Refuse one without a head, or with more or fewer names than outputs."""
    with explained(
        f"The model in {model.folder} does not load and run as an image classifier",
        "Give a Transformers or timm classifier of RGB photos, with its processor.",
    ):
        folder = folders.of(model)
        folder.require_safe()
        module, transform = folder.load(), folder.transform()
        if not folder.outputs:
            raise InputError("The model has no classifier head.", "Give one that was trained to classify.")
        probe = probes.batch(transform)
        with torch.no_grad():
            logits = output_of(module(probe))
        label_set, names = model.label_set, labels.in_config(folder.config)
        if not label_set and not names:
            label_set = folder.labels().label_set
    outputs = logits.shape[-1]
    names = labels.display_names(label_set) if label_set else names or labels.placeholders(outputs)
    if len(names) != outputs:
        raise InputError(
            f"The model has {outputs:,} outputs, and {label_set or 'its config'} has {len(names):,} classes.",
            "Correct its labels, or --labels.",
        )
    head = Labels(
        outputs=outputs, label_set=label_set, names=tuple(names), independent=labels.are_independent(folder.config)
    )
    return Classifier(module, transform, head, _swin_weights(folder, module), probe, logits)


def _swin_weights(folder: ModelFolder, module: Any) -> Weights | None:
    if type(module) is swin.FAMILY.timm_class:
        return dict(module.state_dict())
    if type(module).__name__ == swin.FAMILY.classifier:
        with suppress(rules.RuleError):  # A variant of Swin runs by its own code.
            return {name: t.float() for name, t in rules.backward(swin.RULES, folder.stored_tensors()).items()}
    return None
