"""Read the class names in a `config.json`. Unlike `labels`, this needs no timm, so a job that only pushes can do it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.core.errors import InputError

NEGATIVE = "negative_label"  # the entry of a config that names the class which a single output does not stand for
PROBLEM_TYPES = {True: "multi_label_classification", False: "single_label_classification"}  # by `Labels.independent`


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


def classes_in_config(config: Mapping[str, Any]) -> list[str]:
    """Return the names of all classes in a config. Those of a single output start with its negative class."""
    names = in_config(config)
    return [str(config[NEGATIVE]), *names] if len(names) == 1 and NEGATIVE in config else names


def are_independent(config: Mapping[str, Any], label_set: str | None = None) -> bool | None:
    """Return whether several classes can hold at once, or None if neither the config nor a label set says."""
    if config.get("problem_type") == "regression":
        raise InputError(
            "The model's config says that it was trained for regression, so its outputs are no classes.",
            'If its loss was binary cross-entropy all the same, set problem_type to "multi_label_classification".',
        )
    recorded = {problem: independent for independent, problem in PROBLEM_TYPES.items()}
    return recorded.get(config.get("problem_type") or "", False if label_set else None)
