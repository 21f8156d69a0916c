"""Turns the tensors of a checkpoint into a model folder in timm's format."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm

from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import timm_model, timm_writer
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.models.records import Blueprint
from pipeline.recipe import Configure
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import adapting, recorded, timm_registry
from pipeline.sources.records import Assumption, Imported
from pipeline.training import checkpoint, fitting
from pipeline.training.checkpoint import Checkpoint, Tensors
from pipeline.training.choice import Pick
from pipeline.training.run_folder import Run


def write(work: Path, pick: Pick, run: Run, settings: Configure) -> Imported:
    """Write a checkpoint's weights into `work`, as a folder in timm's format."""
    saved = checkpoint.read(pick.path)
    tensors = saved.tensors(pick.weights)
    with explained(f"The settings recorded with {saved.name} cannot be used", "Correct the run's config."):
        record = recorded.of(saved, run)
        tag = _choose_tag(settings.arch, record.architecture, saved, tensors)
        base = blueprint_of_tag(tag, settings.resolution)
        same_architecture = not settings.arch or tag.partition(".")[0] == str(record.architecture).partition(".")[0]
        model_args = record.model_args if same_architecture else {}
        stated = record.preprocessing | settings.preprocessing()
        try:
            blueprint = _sized_for_tensors(base.model_copy(update={"model_args": model_args}), stated, tensors)
            state = fitting.fit_strictly(tensors, timm_model.build(blueprint))
        except fitting.MisfitError as error:
            raise InputError(
                f"{saved.name} does not fit {tag}: {error}.",
                f"Check --arch, and `configure.input_size` in a recipe.{_suggestions(tensors)}",
            ) from None
    names = list(record.class_names)
    if len(names) != blueprint.pretrained_cfg["num_classes"]:
        names = []
    assumed = [key for key in PREPROCESSING if key not in stated]
    notes = [f"The run does not record its {', '.join(assumed)}; these come from timm's {tag}."] if assumed else []
    assumptions = Assumption.of_preprocessing(blueprint.pretrained_cfg, assumed)
    return Imported(timm_writer.write(work, blueprint, names, state), (*record.notes, *notes), assumptions)


def _choose_tag(from_option: str | None, from_run: str | None, saved: Checkpoint, tensors: Tensors) -> str:
    """Return timm's name for the architecture, with the tag whose preprocessing fills the gaps in the run's."""
    name = timm_registry.normalised(from_option or from_run or "")
    with suppress(RuntimeError):  # timm raises this for an unknown tag.
        if name and timm.is_model(name) and (cfg := timm.get_pretrained_cfg(name)):
            return f"{cfg.architecture}.{cfg.tag}" if cfg.tag else name
    cause = f"timm has no architecture {name!r}." if name else f"{saved.name} does not say which architecture it is."
    raise InputError(
        cause, f"Give --arch with a timm name.{_suggestions(tensors) or ' None of them fits its tensors.'}"
    )


def _sized_for_tensors(base: Blueprint, stated: dict[str, Any], tensors: Tensors) -> Blueprint:
    """Return the blueprint with the stated preprocessing, and the tensors' head size and input channels."""
    cfg = {
        key: base.pretrained_cfg[key]
        for key in (*PREPROCESSING, "fixed_input_size", "first_conv", "classifier", "num_classes")
        if key in base.pretrained_cfg
    }
    blueprint = adapting.with_preprocessing(base.model_copy(update={"pretrained_cfg": cfg}), stated)
    skeleton = timm_model.build(blueprint)
    renamed, expected = fitting.rename_keys(tensors, skeleton), skeleton.state_dict()
    first, head = (f"{adapting.layers(cfg, role)[0]}.weight" for role in ("first_conv", "classifier"))
    channels = 3 * renamed[first].shape[1] // expected[first].shape[1] if first in renamed and first in expected else 3
    return adapting.with_classes(adapting.with_channels(blueprint, channels), len(renamed.get(head, ())))


def _suggestions(tensors: Tensors) -> str:
    """Return a sentence that lists the architectures which fit the tensors, or an empty string."""
    fits = list(_fitting_architectures(tensors))
    return f" Its keys and shapes fit: {', '.join(fits[:12])}." if fits else ""


def _fitting_architectures(tensors: Tensors) -> Iterator[str]:
    """Yield each of timm's architectures whose keys and shapes fit the tensors."""
    endings = {".".join(key.split(".")[start:]) for key in tensors for start in range(5)}
    for name in timm.list_models():
        cfg = timm.get_pretrained_cfg(name)
        # The first layer's name rules out most, without building them.
        if cfg and f"{adapting.layers(cfg.to_dict(), 'first_conv')[0]}.weight" in endings:
            with suppress(Exception):  # Any failure means that this architecture does not fit.
                base = blueprint_of_tag(name)
                skeleton = timm_model.build(base)
                names = fitting.rename_keys(tensors, skeleton).keys()
                if len(names - skeleton.state_dict().keys()) <= 4:  # The default tag may lack up to two heads.
                    fitting.fit_strictly(tensors, timm_model.build(_sized_for_tensors(base, {}, tensors)))
                    yield name
