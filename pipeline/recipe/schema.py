"""Derives the recipes' JSON Schema, and the other generated files in `configs/`, from the declared settings."""

import json
from typing import Any

from pipeline.recipe import options
from pipeline.recipe.settings import Recipe


def build() -> dict[str, Any]:
    """Return the JSON Schema of a recipe."""
    generated = Recipe.model_json_schema()

    def section(properties: dict[str, Any]) -> dict[str, Any]:
        described = {
            name: section(generated["$defs"][shape["$ref"].rpartition("/")[2]]["properties"])
            if "$ref" in shape
            else {key: value for key, value in shape.items() if key not in ("flag", "commands")} | {"title": name}
            for name, shape in properties.items()
        }
        return {"type": ["object", "null"], "additionalProperties": False, "properties": described}

    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "hubship recipe"}
    return about | section(generated["properties"])


def choices(key: str) -> list[str]:
    """Return the words that the setting with this dotted key takes."""
    shape = build()
    for name in key.split("."):
        shape = shape.get("properties", {}).get(name, {})
    words = []
    for option in shape.get("anyOf", [shape]):
        words += [*option.get("enum", []), *option.get("examples", []), *filter(None, [option.get("const")])]
        words += ["true", "false"] if option.get("type") == "boolean" else []
    return words


def generated_files() -> dict[str, str]:
    """Return the text of each generated file in `configs/`, by its name."""
    commands = ("run", "evaluate", "compare", "verify", "push")
    flags = {name: {one.flag: one.help for one in options.of(name)} for name in commands}
    lines = [
        "# yaml-language-server: $schema=recipe.schema.json",
        "# Every setting and its default. `make configs` writes this file.",
    ]
    for key, field in options.settings():
        section, _, name = key.rpartition(".")
        if section and f"{section}:" not in lines:
            lines += ["", f"{section}:"]
        value = field.default if isinstance(field.default, str) else json.dumps(field.default)
        lines.append(f"{'  ' if section else ''}{name}: {value}".ljust(23) + f" # {field.description}")
    texts = {"recipe.schema.json": json.dumps(build(), indent=2), "options.json": json.dumps(flags, indent=2)}
    return {name: f"{text}\n" for name, text in (texts | {"default.yaml": "\n".join(lines)}).items()}
