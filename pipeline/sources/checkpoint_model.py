"""Turns the tensors of a checkpoint into a model folder in timm's format."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import timm

from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import labels, timm_writer
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.models.records import Blueprint
from pipeline.recipe import Configure
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import (
    adapting,
    architectures,
    hyperparameters,
    inferring,
    matching,
    model_arguments,
    recorded,
    timm_registry,
)
from pipeline.sources import torchvision_twins as twins
from pipeline.sources.records import Assumption, Imported
from pipeline.training import checkpoint, fitting
from pipeline.training.checkpoint import Checkpoint, Tensors
from pipeline.training.choice import Pick
from pipeline.training.run_folder import Run

_SECONDS_FOR_SUGGESTIONS = 2.5
_FROM_TENSORS = ("num_classes", "in_chans")


def write(work: Path, pick: Pick, run: Run, settings: Configure) -> Imported:
    """Write a checkpoint's weights into `work`, as a folder in timm's format."""
    saved = checkpoint.read(pick.path)
    choices, given = saved.choices(pick.weights), settings.model_args or {}
    tensors = next(iter(choices.values()))
    with explained(f"The settings recorded with {saved.name} cannot be used", "Correct the run's config."):
        record = recorded.of(saved, run, settings)
        tag = _choose_tag(settings.arch, record.architecture, saved, tensors)
        same_architecture = not settings.arch or _architecture(tag) == _architecture(str(record.architecture))
        model_args = record.model_args if same_architecture else {}
        stated = record.preprocessing | _size_in(given, settings) | settings.preprocessing()
        base = _with_arguments(blueprint_of_tag(tag, settings.resolution), model_args)
        model_arguments.check(given, adapting.with_preprocessing(base, stated))
        try:
            fit = partial(matching.match, base=_with_arguments(base, model_args | given), stated=stated)
            entry, found = fitting.the_one_that_fits(choices, fit)
        except fitting.MisfitError as error:
            remedy = error.remedy or _remedy(tensors, tag, error)
            raise InputError(f"{saved.name} does not fit {tag}: {error}.", remedy) from None
    cfg = found.blueprint.pretrained_cfg
    _require_as_in_tensors(given, cfg)
    names, notes = list(record.class_names), list(record.notes)
    # A size that the tensors changed does not come from the defaults that the note names.
    usual_size = twins.PREPROCESSING["input_size"] if found.twin else base.pretrained_cfg["input_size"][1:]
    assumed = [k for k in PREPROCESSING if k not in stated and (k != "input_size" or cfg[k][1:] == usual_size)]
    if assumed:
        origin = "torchvision's usual evaluation transform" if found.twin else f"timm's {tag}"
        notes.append(f"The run does not record its {', '.join(assumed)}; these come from {origin}.")
    if names and not labels.fit(len(names), cfg["num_classes"]):
        notes.append(f"The run records {len(names):,} class names for {cfg['num_classes']:,} outputs, so none is used.")
        names = []
    notes += _notes_on_reading(choices[entry], entry, found)
    if any(inferred.setting == inferring.INPUT_SIZE for inferred in found.inferred):
        assumed = [key for key in assumed if key != "input_size"]
    assumptions = (*found.inferred, *Assumption.of_preprocessing(cfg, assumed))
    model = timm_writer.write(work, found.blueprint, names, found.state, independent=record.independent)
    return Imported(model, tuple(notes), assumptions, hyperparameters.of_checkpoint(saved, run, settings.arch))


def _choose_tag(from_option: str | None, from_run: str | None, saved: Checkpoint, tensors: Tensors) -> str:
    """Return timm's name for the architecture, with the tag whose preprocessing fills the gaps in the run's."""
    name = timm_registry.normalised(from_option or from_run or "")
    name = twins.TWINS[name].architecture if name in twins.TWINS else name
    with suppress(RuntimeError):  # timm raises this for an unknown tag.
        if name and timm.is_model(name) and (cfg := timm.get_pretrained_cfg(name)):
            return f"{cfg.architecture}.{cfg.tag}" if cfg.tag else name
    if twins.has(name):
        raise InputError(
            f"timm has no architecture that computes exactly what torchvision's {name} does.",
            "Fine-tune one that it has; docs/checkpoints.md lists them. If the name is wrong, correct --arch.",
        )
    cause = f"timm has no architecture {name!r}." if name else f"{saved.name} does not say which architecture it is."
    raise InputError(
        cause, f"Give --arch with a timm name.{_suggestions(tensors) or ' None was found that fits its tensors.'}"
    )


def _architecture(name: str) -> str:
    """Return timm's name without a tag, given that or torchvision's."""
    return twins.TWINS[name].architecture if name in twins.TWINS else name.partition(".")[0]


def _with_arguments(blueprint: Blueprint, arguments: Mapping[str, Any]) -> Blueprint:
    """Return the blueprint with these arguments, except for those that are unset or that the tensors decide."""
    kept = {key: value for key, value in arguments.items() if value is not None and key not in _FROM_TENSORS}
    return blueprint.model_copy(update={"model_args": kept})


def _size_in(given: Mapping[str, Any], settings: Configure) -> dict[str, Any]:
    """Return the input size that `--model-arg img_size` states, as an entry of a `pretrained_cfg`."""
    if (size := given.get("img_size")) is None:
        return {}
    sides = size if isinstance(size, list) else [size] * 2
    if len(sides) != 2 or not all(type(side) is int and side > 0 for side in sides):
        raise InputError(f"--model-arg img_size cannot be {size}.", "Give a side in pixels, or [height,width].")
    if settings.input_size and sides != [settings.input_size] * 2:
        raise InputError("--model-arg img_size and `configure.input_size` differ.", "Give only one of them.")
    return {"input_size": sides}


def _require_as_in_tensors(given: Mapping[str, Any], cfg: Mapping[str, Any]) -> None:
    """Refuse a number of classes or channels that is not the tensors'."""
    for key, shown in zip(_FROM_TENSORS, (cfg["num_classes"], cfg["input_size"][0]), strict=True):
        if given.get(key, shown) != shown:
            raise InputError(f"--model-arg says {key}={given[key]}, and the tensors are for {shown}.", "Leave it out.")


def _notes_on_reading(tensors: Tensors, entry: str, found: matching.Match) -> Iterator[str]:
    """Yield what a user should know of how the tensors were read."""
    if entry:
        yield f"The weights are those under {entry}, the only entry that fits."
    if found.twin:
        yield f"The tensors are torchvision's {found.twin}, which timm builds as {found.blueprint.architecture}."
        return
    head = f"{adapting.layers(found.blueprint.pretrained_cfg, 'classifier')[0]}.weight"
    for key, tensor in tensors.items():
        if tensor is found.state.get(head) and not f".{key}".endswith((f".{head}", ".head.weight", ".head.fc.weight")):
            layer = key.removesuffix(".weight")
            yield f"{layer} is taken as the head, with only timm's pooling and any dropout before it."


def _remedy(tensors: Tensors, tag: str, error: fitting.MisfitError) -> str:
    """Return what to do about tensors that do not fit the architecture."""
    if suggestions := _suggestions(tensors, but=_architecture(tag)):
        return f"Check --arch and any --model-arg.{suggestions}"
    size = ", and its size as `configure.input_size` in a recipe" if isinstance(error, fitting.ShapeError) else ""
    return (
        f"Check --arch. If training passed arguments to timm, give each as --model-arg KEY=VALUE{size}. "
        "A network with layers of its own cannot be released."
    )


def _suggestions(tensors: Tensors, but: str = "") -> str:
    """Return a sentence that lists the architectures which fit the tensors, or an empty string."""
    found = architectures.fitting(tensors, _SECONDS_FOR_SUGGESTIONS)
    fits = list(islice((name for name in found if _architecture(name) != but), 12))
    return f" Its keys and shapes fit: {', '.join(fits)}." if fits else ""
