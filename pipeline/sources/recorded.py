"""Read what a training run's own files say about its model and its preprocessing."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import timm

from pipeline.core.errors import InputError
from pipeline.models.timm_model import LOADING_ARGUMENTS
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.run_folder import Run

_SWIN_SHAPE = ("PATCH_SIZE", "EMBED_DIM", "DEPTHS", "NUM_HEADS", "WINDOW_SIZE", "MLP_RATIO", "QKV_BIAS")


class Recorded(NamedTuple):
    """This holds what a run records about its model. Whatever it does not record is left out."""

    architecture: str | None  # as the run names it; timm may not know that name
    model_args: dict[str, Any]
    preprocessing: dict[str, Any]  # entries of a `pretrained_cfg`, with `input_size` as (height, width)
    class_names: tuple[str, ...] = ()  # in the order of the outputs
    notes: tuple[str, ...] = ()


def of(saved: Checkpoint, run: Run) -> Recorded:
    """Return all that a checkpoint and the files of its run record."""
    meta = saved.field("meta") or {}
    return read(run.settings | saved.settings, meta)._replace(class_names=tuple(classes(meta)))


def read(settings: Mapping[str, Any], meta: Mapping[str, Any]) -> Recorded:
    """Return the architecture, constructor arguments and preprocessing that a run records.

    `settings` are a training script's arguments or Swin's config. `meta` is that entry of an OpenMMLab checkpoint.
    """
    found = _from_swin_config(settings) if isinstance(settings.get("MODEL"), dict) else _from_arguments(settings)
    stated = found.preprocessing | _openmmlab_preprocessing(str(meta.get("cfg") or meta.get("config") or ""))
    if isinstance(size := stated.get("input_size"), int):
        stated["input_size"] = [size, size]
    return found._replace(preprocessing={key: value for key, value in stated.items() if value})


def classes(meta: Mapping[str, Any]) -> list[str]:
    """Return the class names in an OpenMMLab checkpoint's `meta`, if it has any."""
    return list(map(str, (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or []))


def _from_arguments(args: Mapping[str, Any]) -> Recorded:
    """Read the arguments of timm's training script, or of a similar one."""
    names = [args[key] for key in ("model", "model_name", "architecture", "arch") if isinstance(args.get(key), str)]
    extra = {key: value for key, value in (args.get("model_kwargs") or {}).items() if key not in LOADING_ARGUMENTS}
    size = args.get("input_size") or args.get("img_size") or args.get("image_size") or extra.get("img_size")
    preprocessing = {key: args.get(key) for key in ("crop_mode", "interpolation", "mean", "std")} | {
        "input_size": list(size[-2:]) if isinstance(size, list | tuple) else size,
        "crop_pct": args.get("crop_pct") or args.get("eval_crop_ratio"),
    }
    if "imagenet_default_mean_and_std" in args:  # ConvNeXt's and BEiT's scripts
        is_default = args["imagenet_default_mean_and_std"]
        preprocessing["mean"] = timm.data.IMAGENET_DEFAULT_MEAN if is_default else timm.data.IMAGENET_INCEPTION_MEAN
        preprocessing["std"] = timm.data.IMAGENET_DEFAULT_STD if is_default else timm.data.IMAGENET_INCEPTION_STD
    model_args = {"global_pool": args.get("gp"), "bn_eps": args.get("bn_eps")} | extra
    known = next((name for name in names if timm.is_model(name)), names[0] if names else None)
    return Recorded(known, {key: value for key, value in model_args.items() if value is not None}, preprocessing)


def _from_swin_config(config: Mapping[str, Any]) -> Recorded:
    """Read a config of the Swin repository or a fork. A Swin that timm lacks is built from the tiny one's code."""
    model, data = config["MODEL"], config.get("DATA") or {}
    name, kind = model.get("NAME"), model.get("TYPE")
    if kind not in ("swin", "swinv2"):
        shape, name = {}, kind or name
    else:
        section = model.get(kind.upper()) or {}
        shape = {key.lower(): section[key] for key in (*_SWIN_SHAPE, "PRETRAINED_WINDOW_SIZES") if key in section}
        if not timm.is_model(str(name)):
            name = "swin_tiny_patch4_window7_224" if kind == "swin" else "swinv2_tiny_window8_256"
    preprocessing = {"input_size": data.get("IMG_SIZE"), "interpolation": data.get("INTERPOLATION")}
    if (crops := (config.get("TEST") or {}).get("CROP")) is not None:  # to crop, Swin's loader resizes by 256/224
        preprocessing |= (
            {"crop_mode": "center", "crop_pct": 0.875} if crops else {"crop_mode": "squash", "crop_pct": 1.0}
        )
    return Recorded(name, shape, preprocessing)


def _openmmlab_preprocessing(config: str) -> dict[str, Any]:
    """Extract the preprocessing from the text of an OpenMMLab config, which is Python and is never run."""
    if "to_rgb=False" in config:
        raise InputError("The run was trained on BGR pixels.", "Swap the first convolution's channels, and save that.")
    found: dict[str, Any] = {}
    for key in ("mean", "std"):
        if values := re.search(rf"\b{key}=\[([\d\s.,]+)\]", config):
            found[key] = [round(float(value) / 255, 6) for value in re.findall(r"[\d.]+", values[1])]
    steps = re.findall(r"dict\(([^()]*(?:\([^()]*\)[^()]*)?)\)", config)
    resize = next((step for step in steps if re.search(r"'ResizeEdge'|size=\(\s*\d+,\s*-1", step)), "")
    crop = re.search(r"crop_size=(\d+)", next((step for step in steps if "'CenterCrop'" in step), ""))
    if crop and (edge := re.search(r"(?:scale=|size=\(\s*)(\d+)", resize)):
        interpolation = re.search(r"interpolation='(\w+)'", resize)
        # The 0.01 keeps timm's floor(size / crop_pct) from rounding down to one pixel less than the edge.
        found |= {"input_size": int(crop[1]), "crop_pct": int(crop[1]) / (int(edge[1]) + 0.01), "crop_mode": "center"}
        found["interpolation"] = interpolation[1] if interpolation else "bilinear"
    return found
