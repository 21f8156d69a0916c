"""Gives a folder in Transformers' format an image processor where it has none, or the one that a recipe states."""

import statistics
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.models import folders, own_processor, preprocessing, pretrained, processor, timm_writer
from pipeline.models.families.structure import NotRepresentableError, require
from pipeline.models.records import ModelFiles
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources.records import Assumption, Imported

# For a model type that has no processor of its own, or one that no recipe could describe.
_PLAIN = {"size": {"height": 224, "width": 224}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def files_in(work: Path) -> ModelFiles:
    """Return the model whose files are all that `work` holds."""
    return ModelFiles(folder=work, files={path.name: File.at(path) for path in sorted(work.iterdir())})


def assume(work: Path, stated: Mapping[str, Any]) -> Imported:
    """Write the default processor of the model in `work`. Whatever the recipe has not `stated` is an assumption."""
    config = pretrained.config(work)
    size, channels = pretrained.image_size(config), getattr(config, "num_channels", 3)
    settings = _default_settings(work)
    if size and settings.get("crop_pct") and not settings.get("do_center_crop"):
        settings |= {"size": {"shortest_edge": size[0]}}  # Whether ConvNeXt's processor crops depends on the size.
    cfg = processor.for_timm(settings)
    cfg["input_size"] = [channels, *(size or cfg["input_size"][1:])]
    if channels != 3:
        cfg |= {key: [round(statistics.fmean(cfg[key]), 6)] * channels for key in ("mean", "std")}
    # A recipe's mean and std are those of RGB pixels.
    bgr = bool(settings.get("do_flip_channel_order")) and channels == 3 and not stated.keys() & {"mean", "std"}
    timm_writer.write_json(work / PROCESSOR, processor.of_steps(preprocessing.from_timm(cfg)._replace(bgr=bgr)))
    assumed = [key for key in PREPROCESSING if key not in stated]
    note = (
        f"No image processor was saved with the model, so its {', '.join(assumed)} come from the default one of "
        f"{config.model_type}{', which gives the channels in the order BGR' if bgr else ''}."
    )
    return Imported(files_in(work), (note,) if assumed else (), Assumption.of_preprocessing(cfg, assumed))


def restate(work: Path, stated: Mapping[str, Any]) -> ModelFiles:
    """Change the processor in `work` as a recipe has `stated`. Raise `NotRepresentableError` if none can do that."""
    folder = folders.of(ModelFiles(folder=work, files={CONFIG: File.at(work / CONFIG)}))
    bgr = bool(folder.preprocessing_settings().get("do_flip_channel_order"))
    is_complete = stated.keys() >= set(PREPROCESSING)
    cfg = ({} if is_complete else processor.for_timm(own_processor.restated(folder))) | dict(stated)
    cfg["input_size"] = [folder.channels, *cfg["input_size"][-2:]]
    cfg |= {key: list(cfg[key]) * folder.channels for key in ("mean", "std") if len(cfg[key]) == 1}
    require(len(cfg["mean"]) == len(cfg["std"]) == folder.channels, "its mean and std need one value per channel")
    require(steps := preprocessing.read(cfg), f"no portable processor has this {cfg['crop_mode']} crop_mode")
    if steps:
        timm_writer.write_json(work / PROCESSOR, processor.of_steps(steps._replace(bgr=bgr)))
    return files_in(work)


def _default_settings(work: Path) -> dict[str, Any]:
    timm_writer.write_json(work / PROCESSOR, {})  # Transformers then goes by the model's type.
    with suppress(ValueError, NotRepresentableError):
        settings = dict(pretrained.processor(work).to_dict())
        processor.for_timm(settings)
        return settings
    return dict(_PLAIN)
