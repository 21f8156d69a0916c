"""The recipes' JSON Schema: the shapes from `settings`, the defaults and descriptions from `default.yaml`."""

import re
from typing import Any

import yaml

from pipeline.core import resources
from pipeline.recipe.settings import Recipe


def build() -> dict[str, Any]:
    text = (resources.CONFIGS / "default.yaml").read_text(encoding="utf-8")
    comments = dict(re.findall(r"^ *(\w+): .*? # (.*)$", text, re.MULTILINE))
    generated = Recipe.model_json_schema()

    def section(properties: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        described = {
            name: section(generated["$defs"][shape["$ref"].rpartition("/")[2]]["properties"], defaults[name])
            if "$ref" in shape
            else shape | {"title": name, "description": comments[name], "default": defaults[name]}
            for name, shape in properties.items()
        }
        return {"type": ["object", "null"], "additionalProperties": False, "properties": described}

    about = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "hubship recipe"}
    return about | section(generated["properties"], yaml.safe_load(text))


def choices(key: str) -> list[str]:
    """The words that a dotted key takes."""
    shape = build()
    for name in key.split("."):
        shape = shape.get("properties", {}).get(name, {})
    words = []
    for option in shape.get("anyOf", [shape]):
        words += [*option.get("enum", []), *option.get("examples", []), *filter(None, [option.get("const")])]
        words += ["true", "false"] * (option.get("type") == "boolean")
    return words
