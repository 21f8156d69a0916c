"""Read the arguments of any training script, such as Lightning's hyperparameters, by their usual names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import timm

from pipeline.models.timm_model import LOADING_ARGUMENTS
from pipeline.sources.recorded import names, pixels
from pipeline.sources.recorded.records import Obstacle, Recorded

_NAMES = ("model", "model_name", "architecture", "arch", "backbone", "backbone_name")
# Hydra and LightningCLI nest the settings. Other sections, such as a teacher's or the optimiser's, are not the model's.
_SECTIONS = ("cfg", "config", "args", "hparams", "init_args", "model", "net", "data", "dataset", "datamodule")
_MAX_DEPTH = 3
# These arguments of timm's constructors change the outputs and leave the tensors' shapes alone.
_INVISIBLE = ("global_pool", "bn_eps", "output_stride", "act_layer")


def read(settings: Mapping[str, Any]) -> Recorded:
    """Return the model and the preprocessing that the arguments state outright."""
    args = flattened(settings)
    candidates = [names.current(args[key]) for key in _NAMES if isinstance(args.get(key), str) and args[key]]
    known = [candidate for candidate in candidates if timm.is_model(candidate[0])]
    name, model_args = (known or candidates)[0] if candidates else (None, {})
    stated = {"global_pool": args.get("gp")} | {key: args[key] for key in _INVISIBLE if args.get(key)}
    if stated["global_pool"] is True:  # MAE's script and its forks have a flag for average pooling.
        stated["global_pool"] = "avg"
    extra = _first(args, "model_kwargs", "model_args")
    stated |= extra if isinstance(extra, dict) else {}
    model_args |= {key: value for key, value in stated.items() if value is not None and key not in LOADING_ARGUMENTS}
    if isinstance(cfg := args.get("pretrained_cfg"), dict):  # the `config.json` that timm saves beside a model
        args = cfg | args
    record = Recorded(name, model_args, _geometry(args, model_args)).updated(_normalisation(args))
    interpolation = args.get("interpolation")
    return record if interpolation in (None, "") else record.updated(pixels.filtered(interpolation))


def independent(settings: Mapping[str, Any]) -> bool | None:
    """Return whether the arguments ask for several labels per photo or for one, or None if they do not say."""
    args = flattened(settings)
    for key in ("multilabel", "multi_label", "is_multilabel"):
        if isinstance(args.get(key), bool):
            return bool(args[key])
    task = re.sub("[^a-z]", "", str(_first(args, "problem_type", "task", "task_type")).lower())
    return task.startswith("multilabel") if task.startswith(("multilabel", "singlelabel", "multiclass")) else None


def flattened(settings: Mapping[str, Any], depth: int = _MAX_DEPTH) -> dict[str, Any]:
    """Return the settings together with those of their sections. One on which two sections disagree is left out."""
    inner: dict[str, Any] = {}
    disputed = set()
    for section in _SECTIONS if depth else ():
        if isinstance(settings.get(section), dict):
            entries = flattened(settings[section], depth - 1)
            if section in ("model", "net") and "name" in entries:
                entries.setdefault("model_name", entries["name"])
            disputed |= {key for key in entries.keys() & inner.keys() if repr(entries[key]) != repr(inner[key])}
            inner |= entries
    inner = {key: value for key, value in inner.items() if key not in disputed}
    own = {key: value for key, value in settings.items() if value is not None or key not in inner}
    return inner | {key: value for key, value in own.items() if not (key in _SECTIONS and isinstance(value, dict))}


def _first(args: Mapping[str, Any], *keys: str) -> Any:
    return next((args[key] for key in keys if args.get(key)), None)


def _geometry(args: Mapping[str, Any], model_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the input's size and the crop, as far as they are stated."""
    size = _first(args, "input_size", "img_size", "image_size") or model_args.get("img_size")
    sides = list(size[-2:]) if isinstance(size, list | tuple) else [size]
    found = {"crop_pct": _first(args, "crop_pct", "eval_crop_ratio"), "crop_mode": args.get("crop_mode")}
    if all(isinstance(side, int) for side in sides):
        found["input_size"] = (sides * 2)[:2]
    return {key: value for key, value in found.items() if value}


def _normalisation(args: Mapping[str, Any]) -> Recorded:
    """Return the mean and the std for pixels from 0 to 1, as far as they are stated."""
    if "imagenet_default_mean_and_std" in args:  # ConvNeXt's and BEiT's scripts
        return Recorded(None, {}, dict(pixels.IMAGENET if args["imagenet_default_mean_and_std"] else pixels.INCEPTION))
    found = {}
    for key in ("mean", "std"):
        stated = (args.get(prefix + key) for prefix in ("", "image_", "img_", "norm_", "normalize_"))
        if (value := next((value for value in stated if value is not None), None)) is None:
            continue
        try:
            found[key] = np.asarray(value, dtype=float).flatten().tolist()
        except TypeError, ValueError:
            return Recorded(None, {}, {}, obstacles=(Obstacle.in_pixels(f"{key}={value!r:.60}", "mean", "std"),))
    if max(found.get("mean") or [0]) > 1:
        found = {key: pixels.from_bytes(values) for key, values in found.items()}
    return Recorded(None, {}, {key: values for key, values in found.items() if values})
