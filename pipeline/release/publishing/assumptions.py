"""Keeps a release from being pushed while one of its assumptions has no evidence."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pipeline.core.errors import CheckError


def recipe_lines(assumptions: Iterable[Any]) -> list[str]:
    """Return the lines of a recipe that would state each assumption that has no evidence."""
    settings: dict[str, Any] = defaultdict(dict)
    for assumption in (assumption for assumption in assumptions if not assumption.evidence):
        section, key, *entry = assumption.setting.split(".", 2)
        if entry:  # One constructor argument is an entry of the key's mapping.
            settings[f"{section}.{key}"][entry[0]] = assumption.value
        else:
            settings[f"{section}.{key}"] = assumption.value
    return [f"{key}: {json.dumps(value)}" for key, value in settings.items()]


def require_evidence(assumptions: Iterable[Any]) -> None:
    """Raise if an assumption is backed neither by a record nor by a measured score."""
    if lines := recipe_lines(assumptions):
        keys = ", ".join(line.partition(":")[0] for line in lines)
        raise CheckError(
            f"The release rests on assumptions that nothing backs: {keys}.",
            "Score it with `run --dataset` on its validation photos, or state them: correct these lines, save them as "
            "a recipe, and give that to `run` as --config." + "".join(f"\n  {line}" for line in lines),
        )
