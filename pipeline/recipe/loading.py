"""Read and layer recipes. An error names the file with the mistake, and suggests the nearest valid choice."""

import difflib
import reprlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from pipeline.core import resources
from pipeline.core.errors import InputError
from pipeline.recipe import schema
from pipeline.recipe.settings import Recipe

MAX_BYTES = 64 * 1024
SUFFIXES = (".yaml", ".yml")

_SECTIONS = [name for name, field in Recipe.model_fields.items() if hasattr(field.annotation, "model_fields")]


def load(files: Sequence[Path], flags: Mapping[str, object]) -> Recipe:
    """Layer `files` and then `flags` over the defaults. The flags have dotted keys, and None means not given."""
    settings = dict(_defaults())
    layers = [(str(file), _read(file)) for file in files]
    layers.append(("the options", {key: value for key, value in flags.items() if value is not None}))
    for origin, layer in layers:
        if unknown := [key for key in layer if key not in settings]:
            raise _unknown_key(origin, unknown[0], list(settings))
        settings |= layer
        # Validate after each layer, so that an error names the file that caused it.
        recipe = _validate(origin, settings)
    # Remember which file set each key, unless a flag overrode it.
    origins = {key: origin for origin, layer in layers for key in layer}
    recipe._files = {key: origin for key, origin in origins.items() if key not in layers[-1][1]}
    return recipe


@cache
def _defaults() -> dict[str, object]:
    return _read(resources.CONFIGS / "default.yaml")


class _Loader(yaml.SafeLoader):
    """This loader rejects a repeated key, where PyYAML would silently keep the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a mapping, after checking that its keys are plain and distinct."""
        seen = set()
        for key, _ in node.value:
            # Merge keys can expand exponentially, and no two sections have a key to share.
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                raise yaml.MarkedYAMLError(problem="a key must be a plain name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(file: Path) -> dict[str, object]:
    """Return a recipe's settings under dotted keys."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {file}: {error.strerror}.", "Check its path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 1024} KB, too large for a recipe.", "Check its path.")
    try:
        document = yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        remedy = "Correct it, and save it as UTF-8."
        if b"\t" in content or "\xa0".encode() in content:
            remedy = "Replace its tabs and no-break spaces with spaces."
        raise InputError(f"{file} is not valid YAML: {error}", remedy) from error
    if not isinstance(document, dict | None):
        raise InputError(f"{file} does not hold settings.", "Write them as `key: value`, with a section per stage.")

    settings: dict[str, object] = {}
    for name, value in (document or {}).items():
        if name not in _SECTIONS:
            entries = {str(name): value}
        elif isinstance(value, dict | None):
            entries = {f"{name}.{key}": setting for key, setting in (value or {}).items()}
        else:
            raise InputError(f"In {file}, {name} is not a section.", "Indent its `key: value` lines below it.")
        if repeated := entries.keys() & settings.keys():
            raise InputError(f"In {file}, {min(repeated)} is set twice.", "Keep one.")
        settings |= entries
    return settings


def _unknown_key(origin: str, key: str, known: list[str]) -> InputError:
    """Return the error for an unknown key, which suggests the right section or the nearest spelling."""
    misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2].lower()]
    nearest = misplaced or difflib.get_close_matches(key.lower(), known + _SECTIONS, n=1)
    remedy = f"Did you mean {nearest[0]}?" if nearest else f"The settings are: {', '.join(known)}."
    return InputError(f"In {origin}, {key} is not a setting.", remedy)


def _validate(origin: str, settings: Mapping[str, object]) -> Recipe:
    """Return the recipe for these dotted settings, or raise an error that blames `origin` for the first bad one."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        shown = reprlib.repr(first["input"])
        nearest = difflib.get_close_matches(shown.strip("'").lower(), schema.choices(key), n=1, cutoff=0.5)
        raise InputError(
            f"In {origin}, {key} cannot be {shown}.",
            f"Correct it: {problem}." + (f" Did you mean {nearest[0]}?" if nearest else ""),
        ) from None
