"""Turns a timm model that Transformers' `TimmWrapper` saved into a folder in timm's format."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.models import config_names, folders, labels, outputs, own_processor, processor, timm_writer
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.folders import TimmFolder, TransformersFolder
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import adapting, processors, timm_registry
from pipeline.sources.records import Assumption, Imported


def write(work: Path, weights: Path, saved_processor: dict[str, Any] | None, settings: Configure) -> Imported:
    """Write the model with the architecture, names and preprocessing of its config, and compare it with the wrapper."""
    files = ModelFiles(folder=weights.parent, files={p.name: File.at(p) for p in (weights.with_name(CONFIG), weights)})
    config = folders.of(files).config
    folder = TimmFolder(files.model_copy(update={"resolution": settings.resolution}), config)
    folder.require_safe()
    blueprint, recorded = folder.blueprint, config.get("pretrained_cfg") or {}
    architecture = blueprint.architecture.partition(".")[0]
    if settings.arch and timm_registry.normalised(settings.arch).partition(".")[0] != architecture:
        raise InputError(f"--arch is {settings.arch}, and the model's {CONFIG} says {architecture}.", "Leave it out.")
    if settings.model_args:
        raise InputError(f"The model's {CONFIG} has its constructor's arguments.", "Leave --model-arg out.")
    if saved_processor and (own := _preprocessing_of(saved_processor, folder.channels)):
        blueprint, recorded = adapting.with_preprocessing(blueprint, own), recorded | own

    wrapper, report = folder.load_in_transformers(dtype=torch.float32)
    if unplaced := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise InputError(
            f"{weights.name} does not fit the {architecture} of its {CONFIG}, at {unplaced[0]}.",
            "Give a checkpoint of the wrapper as Transformers builds it.",
        )
    names, notes = config_names.classes_in_config(config), []
    if names and not labels.fit(
        len(names), folder.outputs
    ):  # The wrapper saves its base's names again, whatever it was given.
        notes.append(f"The config has {len(names):,} names for {folder.outputs:,} outputs, so they were left out.")
        names = []
    state = wrapper.timm_model.state_dict()
    model = timm_writer.write(work, blueprint, names, state, independent=config_names.are_independent(config))
    outputs.require_same(model, wrapper, "Transformers' wrapper")
    # timm has always cropped the centre where a config names no mode.
    stated = {"crop_mode", *recorded, *settings.preprocessing()}
    assumed = [key for key in PREPROCESSING if key not in stated]
    return Imported(model, tuple(notes), Assumption.of_preprocessing(blueprint.pretrained_cfg, assumed))


def _preprocessing_of(saved: dict[str, Any], channels: int) -> dict[str, Any]:
    """Return what a processor that the run saved does, as entries of a `pretrained_cfg`."""
    if saved.get("image_processor_type") == processor.WRAPPER:
        cfg = saved.get("data_config") or {}
        return {key: cfg[key] for key in PREPROCESSING if key in cfg}
    with tempfile.TemporaryDirectory() as scratch:
        timm_writer.write_json(Path(scratch, PROCESSOR), saved)
        try:
            alone = TransformersFolder(processors.files_in(Path(scratch)), {"num_channels": channels})
            return processor.for_timm_alone(own_processor.restated(alone))
        except NotRepresentableError as error:
            remedy = "Save the image processor that the training used, or remove this one."
            raise InputError(f"The run's pixels cannot be given to a timm model: {error}.", remedy) from error
