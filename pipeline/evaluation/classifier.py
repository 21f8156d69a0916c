"""Loads any classifier or backbone on disk, with its own preprocessing and its classes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from pipeline import tasks
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.evaluation.inference.layers import Layer
from pipeline.evaluation.inference.observation import Observation, observe
from pipeline.models import config_names, folders, labels, probes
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
    labels: Labels
    swin_weights: Weights | None  # set for a Swin, under timm's names
    probe: torch.Tensor
    probe_logits: torch.Tensor
    observed: Observation  # what the model did with the probe


def load(model: ModelFiles, forward: Layer | None = None) -> Classifier:
    """Load the model and run it once. Refuse one with more or fewer names than outputs.

    With a `forward` pass from elsewhere, such as an export's, only its preprocessing and its labels are loaded.
    """
    with explained(
        f"The model in {model.folder} does not load and run as a model of images",
        "Give a Transformers or timm model of RGB photos, with its processor.",
    ):
        folder = folders.of(model)
        folder.require_safe()
        module, transform = None if forward else folder.load(), folder.transform()
        probe, head = probes.batch(transform), model.head or head_of(folder, None)
        result, observed = observe(module, probe) if module is not None else (None, Observation())
        logits = None if result is None else output_of(result)
    if forward:  # Its failure is the export's, and not that of the folder.
        logits = forward(probe)
    assert logits is not None
    if head.outputs not in (0, logits.shape[-1]):
        raise InputError(
            f"The model has {logits.shape[-1]:,} outputs, and its config has {head.outputs:,} classes.",
            "Correct its labels.",
        )
    return Classifier(
        module,
        transform,
        head,
        _swin_weights(folder, module) if module is not None and head.outputs else None,
        probe,
        logits,
        observed,
    )


def head_of(folder: ModelFolder, task: str | None) -> Labels:
    """Return the labels under which a model is scored. `task` is what `--task` states."""
    outputs, label_set, names = folder.outputs, folder.model.label_set, config_names.classes_in_config(folder.config)
    is_unnamed = labels.are_placeholders(names) and not label_set
    if not outputs or (task == "embedding" and is_unnamed):
        return tasks.with_stated(Labels(outputs=outputs or folder.projection, projects=bool(folder.projection)), task)
    if not label_set and not names:
        found = folder.labels()
        label_set, names = found.label_set, list(found.names)
    if not (label_set or names) and (task or outputs == 1 or folder.format == "transformers"):
        names = labels.placeholders(outputs)
    if (count := len(labels.classes(label_set) if label_set else names)) and not labels.fit(count, outputs):
        raise InputError(
            f"The model has {outputs:,} outputs, and {label_set or 'its config'} has {count:,} classes.",
            "Correct its labels, or --labels.",
        )
    independent = config_names.are_independent(folder.config, label_set)
    own = () if label_set else tuple(names)
    head = Labels(outputs=outputs, label_set=label_set, names=own, independent=independent)
    return tasks.with_stated(head, task)


def _swin_weights(folder: ModelFolder, module: Any) -> Weights | None:
    if type(module) is swin.FAMILY.timm_class:
        return dict(module.state_dict())
    if type(module).__name__ == swin.FAMILY.classifier:
        with suppress(rules.RuleError):  # A variant of Swin runs by its own code.
            return {name: t.float() for name, t in rules.backward(swin.RULES, folder.stored_tensors()).items()}
    return None
