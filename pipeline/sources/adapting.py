"""Adapt a model to another number of input channels, another head, or other preprocessing."""

import shutil
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from timm.models import adapt_input_conv

from pipeline.core.errors import InputError
from pipeline.core.filenames import PROCESSOR
from pipeline.core.library_errors import explained
from pipeline.models import conversion, description, folders, labels, timm_model, timm_writer
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.records import Blueprint, ModelFiles
from pipeline.recipe import Configure
from pipeline.sources import processors
from pipeline.sources.records import Imported, Origin


def adapt(work: Path, origin: Origin, model: ModelFiles, settings: Configure) -> Origin:
    """Write the adapted model into `work`, and return the origin with that as `local` and with notes on the changes."""
    # Only timm pads a photo to a border, and the weights are adapted under timm's names.
    if not (settings.in_chans or settings.num_classes or settings.crop_mode == "border"):
        with explained(f"{origin.id} cannot be read as a model"):
            if (folder := folders.of(model)).format == "transformers":
                folder.require_safe()
                return _with_other_processor(work, origin, model, settings.preprocessing())
    as_timm = settings.model_copy(update={"format": "timm", "task": None})
    source = description.describe(origin.id, model, as_timm, is_classifier=bool(origin.training))
    cfg, overrides, notes = source.blueprint.pretrained_cfg, settings.preprocessing(), list(origin.notes)
    old_channels, old_classes = cfg["input_size"][0], cfg["num_classes"]
    channels, classes = settings.in_chans or old_channels, settings.num_classes or old_classes
    for setting, values in overrides.items():
        if setting in ("mean", "std") and len(values) not in (1, channels):
            raise InputError(
                f"configure.{setting} has {len(values)} values for {channels} channels.", "Give one value per channel."
            )
    state, names = dict(conversion.load_in_timm(source, model).state_dict()), labels.class_names(source.labels)
    blueprint = with_classes(with_preprocessing(source.blueprint, overrides), classes)
    if overrides:
        notes.append(f"The recipe sets the {', '.join(overrides)}.")
    # Going from 1001 classes to 1000 only drops the background class, so the head stays trained.
    untrained = classes != old_classes and (old_classes, classes) != (1001, 1000)

    with explained(f"{origin.id} cannot be adapted as requested", "Check --in-chans, --num-classes and the recipe."):
        if channels != old_channels:
            for key in (f"{name}.weight" for name in layers(cfg, "first_conv")):
                state[key] = adapt_input_conv(channels, state[key], base_chans=old_channels)
            blueprint = with_channels(blueprint, channels)
            notes.append(f"The first convolution was adapted from {old_channels} input channels to {channels}.")
        if untrained:
            state, names = state | _new_head(_head_shapes(blueprint)), []
            notes.append(f"The head of {classes:,} classes is new and untrained.")
        elif classes != old_classes:
            state, names = state | {key: state[key][1:] for key in _head_shapes(blueprint)}, names[1:]
            notes.append("The background class was dropped.")
        local = timm_writer.write(
            work, blueprint, names, state, independent=None if untrained else source.labels.independent
        )
    adapted = origin.adapted or (channels, classes) != (old_channels, old_classes)
    return origin.model_copy(update={"local": local, "notes": tuple(notes), "adapted": adapted, "untrained": untrained})


def _with_other_processor(work: Path, origin: Origin, model: ModelFiles, stated: Mapping[str, Any]) -> Origin:
    """Copy a model in Transformers' format into `work`, with a processor that does what the recipe has `stated`."""
    for name, file in model.files.items():
        shutil.copyfile(file.path, work / name)
    try:
        assumed = Imported(model) if PROCESSOR in model.files else processors.assume(work, stated)
        local = processors.restate(work, stated)
    except NotRepresentableError as error:
        cause = f"{origin.id} cannot get the recipe's preprocessing: {error}."
        raise InputError(cause, "Check the recipe's `configure` section.") from error
    notes = (*origin.notes, *assumed.notes, f"The recipe sets the {', '.join(stated)}.")
    assumptions = (*origin.assumptions, *assumed.assumptions)
    return origin.model_copy(update={"local": local, "notes": notes, "assumptions": assumptions})


def layers(cfg: Mapping[str, Any], role: str) -> list[str]:
    """Return the layer names that a `pretrained_cfg` gives for `first_conv` or `classifier`. Some models have two."""
    names = cfg.get(role)
    return list(names) if names and isinstance(names, list | tuple) else [str(names)]


def with_preprocessing(blueprint: Blueprint, overrides: Mapping[str, Any]) -> Blueprint:
    """Return the blueprint with these preprocessing settings, and its number of channels unchanged.

    Any override drops timm's test-time settings and `pool_size`, which may no longer hold.
    """
    cfg = blueprint.pretrained_cfg | dict(overrides)
    cfg["input_size"] = [blueprint.pretrained_cfg["input_size"][0], *cfg["input_size"][-2:]]
    kept = {key: value for key, value in cfg.items() if not (overrides and key.startswith(("test_", "pool_size")))}
    return with_channels(blueprint.model_copy(update={"pretrained_cfg": kept}), cfg["input_size"][0], spread=False)


def with_channels(blueprint: Blueprint, channels: int, *, spread: bool = True) -> Blueprint:
    """Return the blueprint for this number of input channels, with a mean and a std for each.

    A single channel gets the average of the old values. More channels repeat them, as the first convolution's weights
    do. Without `spread`, only a lone value is repeated, and longer lists stay as they are.
    """
    cfg = dict(blueprint.pretrained_cfg)
    for key in ("mean", "std"):
        values = list(cfg[key])
        if spread or len(values) == 1:
            cfg[key] = [round(statistics.fmean(values), 6)] if channels == 1 else (values * channels)[:channels]
    for key in cfg.keys() & {"input_size", "test_input_size", "min_input_size"}:
        cfg[key] = [channels, *cfg[key][1:]]
    others = {key: value for key, value in blueprint.model_args.items() if key != "in_chans"}
    model_args = others | ({"in_chans": channels} if channels != 3 else {})
    return blueprint.model_copy(update={"pretrained_cfg": cfg, "model_args": model_args})


def with_classes(blueprint: Blueprint, classes: int) -> Blueprint:
    """Return the blueprint with a head of this many classes."""
    return blueprint.model_copy(update={"pretrained_cfg": blueprint.pretrained_cfg | {"num_classes": classes}})


def _head_shapes(blueprint: Blueprint) -> dict[str, torch.Size]:
    heads = tuple(f"{name}." for name in layers(blueprint.pretrained_cfg, "classifier"))
    return {key: t.shape for key, t in timm_model.build(blueprint).state_dict().items() if key.startswith(heads)}


def _new_head(shapes: Mapping[str, torch.Size]) -> dict[str, torch.Tensor]:
    """Return small random weights and zero biases. They are seeded, so that the same inputs give the same bytes."""
    generator = torch.Generator().manual_seed(0)
    return {
        key: torch.randn(shape, generator=generator) * (0.02 if len(shape) > 1 else 0) for key, shape in shapes.items()
    }
