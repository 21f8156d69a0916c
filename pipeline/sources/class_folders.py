"""Reads class names from the folders of the training photos, in the order in which the trainer numbered them."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError
from pipeline.core.text import natural_key
from pipeline.training import saved_classes, scripts

_REMEDY = "Give a file with a name per line, in the order of the outputs."
_TIMM_SUFFIXES = (".png", ".jpg", ".jpeg")
_TORCHVISION_SUFFIXES = (*_TIMM_SUFFIXES, ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_TORCHVISION_FOLDERS = ("torch/image_folder", "torch/folder")


def names(root: Path, run_settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the training photos' class folders, in the order in which training numbered them.

    timm's loader sorts them naturally and torchvision's plainly. If the two orders differ, the run must say which.
    """
    # torchvision counts a hidden folder too, but stops at one without photos, which must thus have come later.
    folders = [path for path in root.iterdir() if path.is_dir()]
    plain = sorted(path.name for path in folders if not path.name.startswith(".") or _has_photos(path))
    if {"train", "val", "validation"} & set(plain) and any(path.is_dir() for path in root.glob("train/*")):
        raise InputError(f"{root} holds splits, and no classes.", f"Give --labels {root / 'train'}.")
    if plain and sorted(saved := saved_classes.find(run_settings)) == plain:
        return saved
    script, dataset = scripts.identify(run_settings), str(run_settings.get("dataset") or "").lower()
    if other := _numbered_by(script, dataset, run_settings):
        raise InputError(f"The run numbered its classes by {other}, and not by their folders.", _REMEDY)
    if not plain:
        raise InputError(f"{root} holds no class folders.", _REMEDY)
    if script == "timm" and dataset not in _TORCHVISION_FOLDERS:
        return _as_timm_reads(root, plain)
    if script is None and (natural := sorted(plain, key=natural_key)) != plain:
        first = next(f"{a!r} or {b!r}" for a, b in zip(natural, plain, strict=True) if a != b)
        raise InputError(f"Trainers sort the folders of {root} differently: {first} comes first.", _REMEDY)
    return plain


def _numbered_by(script: scripts.Script | None, dataset: str, settings: Mapping[str, Any]) -> str | None:
    """Return what gave the run's classes their numbers, if that was not the order of their folders."""
    if script == "timm" and dataset in _TORCHVISION_FOLDERS:
        return None  # This loader ignores a class map.
    if file := settings.get("class_map") or settings.get("ann_file"):
        return str(file)
    if script == "timm" and re.match(r"(torch|hfds|hfids|tfds|wds)/", dataset):
        return f"the dataset {settings['dataset']}"
    if script in ("deit", "convnext") and settings.get("data_set") in ("CIFAR", "INAT", "INAT19"):
        return f"the dataset {settings['data_set']}"
    data = (settings.get("DATA") or {}) if script == "swin" else {}
    return "its map files" if data.get("ZIP_MODE") or data.get("DATASET") == "imagenet22K" else None


def _as_timm_reads(root: Path, folders: list[str]) -> list[str]:
    """Return the classes that timm's loader finds: the folders at any depth that hold photos themselves."""
    with_photos = [folder for folder, _, files in os.walk(root, followlinks=True) if _any_ends(files, _TIMM_SUFFIXES)]
    if str(root) in with_photos:
        raise InputError(f"{root} holds photos outside the class folders, which timm counts as a class.", _REMEDY)
    found = sorted({Path(folder).name for folder in with_photos} or folders, key=natural_key)
    for a, b in pairwise(found):
        if natural_key(a) == natural_key(b):
            raise InputError(f"timm numbers the folders {min(a, b)!r} and {max(a, b)!r} in any order.", _REMEDY)
    return found


def _has_photos(folder: Path) -> bool:
    return any(_any_ends(files, _TORCHVISION_SUFFIXES) for _, _, files in os.walk(folder))


def _any_ends(files: list[str], suffixes: tuple[str, ...]) -> bool:
    return any(name.lower().endswith(suffixes) for name in files)
