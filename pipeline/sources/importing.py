"""Turn a checkpoint or a training run into a model folder that holds exactly the chosen weights."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm

from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, CURVES, PROCESSOR
from pipeline.core.files import File
from pipeline.core.library_errors import explained
from pipeline.models import timm_model, timm_writer
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.models.records import Blueprint, ModelFiles
from pipeline.recipe import Configure, Recipe
from pipeline.sources import adapting, recorded, timm_registry
from pipeline.sources.records import Origin
from pipeline.training import checkpoint, curves, fitting
from pipeline.training.checkpoint import Checkpoint, Tensors
from pipeline.training.choice import Chooser, Pick
from pipeline.training.records import Training
from pipeline.training.run_folder import Run, is_transformers

_PREPROCESSING_KEYS = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


def import_checkpoint(work: Path, origin: Origin, path: Path, parent_run: Run | None, recipe: Recipe) -> Origin:
    """Write the chosen weights and any training curves into `work`, and return the origin with both.

    `path` is a checkpoint or a run's folder, and `parent_run` is the run that it belongs to, if any.
    """
    run = parent_run or Run(work)
    if not (paths := run.checkpoints if path.is_dir() else [path]):
        raise InputError(f"{path} holds no checkpoint.", "Give a run's folder with .pth, .ckpt or .safetensors files.")
    chooser = Chooser(run, paths, recipe.fetch.metric, single_file=not path.is_dir())
    pick = chooser.pick(recipe.fetch.weights)
    notes: list[str] = []
    if is_transformers(pick.path):
        model = _from_trainer(work, pick.path, run.folder)
    else:
        model, notes = _from_checkpoint(work, pick, run.settings, recipe.configure)
    log = chooser.log
    # A file without a step cannot be placed in the log beside it.
    if log and (path.is_dir() or pick.step is not None) and (any(log.series.values()) or any(log.loss.values())):
        curves.write({origin.id: log}, work / CURVES, curves.View())
    file = File.at(pick.path)
    training = Training(
        checkpoint=pick.path.relative_to(path).as_posix() if path.is_dir() else path.name,
        sha256=file.sha256,
        size=file.size,
        weights=pick.weights,
        unit=chooser.unit,
        step=pick.step,
        metric=chooser.metric if pick.score is not None else None,
        score=pick.score,
    )
    plot = File.at(work / CURVES) if (work / CURVES).exists() else None
    return origin.model_copy(
        update={"local": model, "training": training, "curves": plot, "notes": (*pick.notes, *notes)}
    )


def _from_trainer(work: Path, weights: Path, run: Path) -> ModelFiles:
    """Copy a checkpoint of Transformers' `Trainer`, which is a Transformers model already, into `work`.

    The processor is often saved only when training ends, so it may have to come from the run's folder.
    """
    if not (processors := [path for path in (weights.with_name(PROCESSOR), run / PROCESSOR) if path.is_file()]):
        raise InputError(f"{run} has no {PROCESSOR}.", "Save the image processor used in training into that folder.")
    copies = [Path(shutil.copy(path, work)) for path in (weights.with_name(CONFIG), processors[0], weights)]
    return ModelFiles(folder=work, files={path.name: File.at(path) for path in copies})


def _from_checkpoint(
    work: Path, pick: Pick, run_settings: dict[str, Any], settings: Configure
) -> tuple[ModelFiles, list[str]]:
    """Write a checkpoint's weights as a folder in timm's format. Return it, and notes on what was assumed."""
    saved = checkpoint.read(pick.path)
    tensors, meta = saved.tensors(pick.weights), saved.field("meta") or {}
    with explained(f"The settings recorded with {saved.name} cannot be used", "Correct the run's config."):
        record = recorded.read(run_settings | saved.settings, meta)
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
    names = recorded.classes(meta)
    if len(names) != blueprint.pretrained_cfg["num_classes"]:
        names = []
    assumed = [key for key in _PREPROCESSING_KEYS if key not in stated]
    notes = [f"The run does not record its {', '.join(assumed)}; these come from timm's {tag}."] if assumed else []
    return timm_writer.write(work, blueprint, names, state), notes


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
        for key in (*_PREPROCESSING_KEYS, "fixed_input_size", "first_conv", "classifier", "num_classes")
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
