"""The options of `run`, `evaluate`, `verify` and `push`, which are the same as flags and as keywords of the API."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.errors import InputError
from pipeline.recipe.settings import SCORING, Recipe


class Option(NamedTuple):
    """One option, and the commands that take it."""

    flag: str
    commands: str
    help: str
    key: str | None = None  # its key in a recipe

    @property
    def keyword(self) -> str:
        """Its name in the Python API."""
        return self.flag.split()[0].split("/")[0].removeprefix("--").replace("-", "_")


# These steer one command rather than describe a release, so a recipe has no key for them.
_WITHOUT_A_KEY = (
    Option("--until STAGE", "run", "Stop after fetch, configure, convert, verify, export, evaluate or card."),
    Option("--ray ADDRESS", "run", "Work on this Ray cluster. local starts one."),
    Option("--labels SET", "evaluate compare", "The classes of a model that names none, such as imagenet-1k."),
    Option("--export FORMAT|FILE", "evaluate", "Score this export of the model, or this ONNX file, in its place."),
    Option("--predictions FILE", "evaluate", "Write each photo's answers to this CSV file."),
    Option("--source-revision REV", "verify", "The commit, tag or branch of SOURCE. --revision is that of MODEL."),
    Option("--revision-a REV", "compare", "The commit, tag or branch of A. The default is main."),
    Option("--revision-b REV", "compare", "The commit, tag or branch of B. The default is main."),
    Option("--report FILE.html", "compare", "Write a page with the photos that got better and worse."),
    Option("--refresh", SCORING, "Ignore the cache."),
    Option("--config FILE", f"{SCORING} push", "A recipe. A flag beats the recipe, which beats the defaults."),
)


def settings(section: Any = Recipe, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting's dotted key and its pydantic field."""
    for name, field in section.model_fields.items():
        if field.description:
            yield prefix + name, field
        else:
            yield from settings(field.annotation, f"{name}.")


def of(command: str) -> list[Option]:
    """Return the options that a command takes."""
    with_a_key = []
    for key, field in settings():
        default = f"  [default: {field.default}]" if type(field.default) in (str, int, float) else ""
        with_a_key.append(Option(**field.json_schema_extra, help=field.description + default, key=key))
    return [option for option in (*with_a_key, *_WITHOUT_A_KEY) if option.flag and command in option.commands.split()]


def layers(command: str, keywords: Mapping[str, Any]) -> tuple[list[Path], dict[str, object]]:
    """Return the recipe files and the settings that a call's keywords stand for. None is left to the recipe."""
    keys = {option.keyword: option.key for option in of(command)}
    if unknown := keywords.keys() - keys.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in keywords.items()}
    skip = given.get("skip") or ()
    if unskippable := set([skip] if isinstance(skip, str) else skip) - {"evaluate"}:
        raise InputError(f"{min(unskippable)} cannot be skipped.", "Only evaluate can; --until stops a run early.")
    given |= {
        "skip": bool(skip) or None,
        **{name: given.get(name) or None for name in ("export", "model_arg", "card_tag", "card_section")},
    }  # An empty list is no choice.
    files = [Path(given["config"])] if given.get("config") is not None else []
    return files, {key: given.get(name) for name, key in keys.items() if key}
