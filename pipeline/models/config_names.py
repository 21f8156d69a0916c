"""Read the class names in a `config.json`. Unlike `labels`, this needs no timm, so a job that only pushes can do it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.core.errors import InputError


def are_placeholders(names: Iterable[str]) -> bool:
    """Return whether every name is like `LABEL_0`, which is also true if there are no names."""
    return all(re.fullmatch(r"LABEL_\d+", name) for name in names)


def in_config(config: Mapping[str, Any]) -> list[str]:
    """Return the class names in a `config.json` of timm or Transformers, in the order of the outputs."""
    nested = config.get("pretrained_cfg") or {}
    names = config.get("label_names") or nested.get("label_names") or config.get("labels") or config.get("id2label")
    if isinstance(names, dict):
        if gaps := set(map(str, range(len(names)))) - names.keys():
            raise InputError(f"The model's config has no name for class {min(gaps)}.", "Correct its labels.")
        names = [names[str(index)] for index in range(len(names))]
    described = config.get("label_descriptions") or {}  # timm stores these beside names that are only synsets.
    return [
        f"{described[name]} ({name})" if re.fullmatch("n[0-9]{8}", name) and name in described else name
        for name in map(str, names or ())
    ]
