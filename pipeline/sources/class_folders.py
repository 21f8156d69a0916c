"""Reads class names from the folders of the training photos, in the order in which the trainer numbered them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError


def names(root: Path, run_settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the training photos' class folders, in the order in which training numbered them.

    timm sorts them naturally and torchvision alphabetically. If the two orders differ, the run must be timm's.
    """
    remedy = "Give a file with a name per line, in the order of the outputs."
    if class_map := run_settings.get("class_map"):
        raise InputError(f"The run numbered its classes by {class_map}, and not by their folders.", remedy)
    names = sorted(path.name for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    if {"train", "val", "validation"} & set(names) and any(path.is_dir() for path in root.glob("train/*")):
        raise InputError(f"{root} holds splits, and no classes.", f"Give --labels {root / 'train'}.")
    natural = sorted(names, key=lambda name: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", name.lower())])
    if not names:
        raise InputError(f"{root} holds no class folders.", remedy)
    if natural != names and "class_map" not in run_settings:  # only timm's script has that argument
        first = next(f"{a!r} or {b!r}" for a, b in zip(natural, names, strict=True) if a != b)
        raise InputError(f"Trainers sort the folders of {root} differently: {first} comes first.", remedy)
    return natural
