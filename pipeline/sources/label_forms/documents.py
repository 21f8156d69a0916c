"""Parse class names in JSON, in YAML, or in a list or dict as Python prints it."""

import ast
import json
import re
import reprlib
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import yaml

from pipeline.sources.label_forms import tables
from pipeline.sources.label_forms.readings import SYNSET, Readings, as_index, in_order, possible, with_synset

_MAX_CHARACTERS = 2_000_000  # parsing YAML or Python takes hundreds of times the text's size in memory
_BY_INDEX = re.compile(r"(?i)(id|idx|index)(2|_to_)(label|class|name)s?|names")
_BY_NAME = re.compile(r"(?i)(label|class|name)s?(2|_to_)(id|idx|index)|class_indices")
_EITHER = re.compile(r"(?i)(label|class)[_ ]?(names|map)|labels|classes|categories")
_KEYS = re.compile("(?i)" + "|".join(key.pattern.removeprefix("(?i)") for key in (_BY_INDEX, _BY_NAME, _EITHER)))
_LITERAL = re.compile(r"""\s*(?:\w+ *= *)?(?=[\[(]\s*(?:["'\[({]|[0-9]+\s*,)|\{)""")


def read(text: str, suffix: str) -> Readings | None:
    """Return the readings of a document, or None if the text is none."""
    if (start := _LITERAL.match(text)) or suffix == ".json":
        return _readings(_literal(text[start.end() if start else 0 :]))
    if suffix in (".yaml", ".yml") or re.fullmatch(r"\s*\[[^\[\]]*,[^\[\]]*\]\s*", text[:_MAX_CHARACTERS]):
        return _readings(_yaml(text))
    if any(_KEYS.fullmatch(key) for key in re.findall(r"(?m)^(\w+):", text)):
        with suppress(ValueError):  # a plain list may have a title such as "Classes:"
            if _entries(document := _yaml(text)):
                return _readings(document)
    return None


def _literal(text: str) -> Any:
    """Parse JSON, or else a literal of Python, which is never run."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem: ValueError = error
        with suppress(SyntaxError, ValueError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip() if len(text) <= _MAX_CHARACTERS else "", mode="eval")
            keys = ([*map(ast.dump, filter(None, n.keys))] for n in ast.walk(tree) if isinstance(n, ast.Dict))
            if all(len(set(found)) == len(found) for found in keys):
                return ast.literal_eval(tree)
            problem = ValueError("a key comes twice")
        raise problem from None


class _TextLoader(yaml.BaseLoader):
    """This loader keeps every value as text, since YAML would turn the classes `no` and `007` into False and 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Build a mapping, and refuse a repeated key."""
        if len(found := super().construct_mapping(node, deep)) < len(node.value):
            raise ValueError("a key comes twice")
        return found


def _yaml(text: str) -> Any:
    """Parse YAML, or raise `ValueError`."""
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"it is YAML of over {_MAX_CHARACTERS // 10**6} MB")
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())[:200]) from None


def _entries(document: Any) -> dict[str, Any]:
    """Return the entries of a config whose keys say that they hold the classes."""
    if not isinstance(document, dict):
        return {}
    found = {k: v for k, v in document.items() if _KEYS.fullmatch(str(k)) and v and isinstance(v, list | tuple | dict)}
    # Transformers goes by `id2label`. Its `label2id` is often stale, and loses a class whose name comes twice.
    return {"id2label": found["id2label"]} if "id2label" in found else found


def _readings(document: Any) -> Readings:
    """Return the readings of a list of names, a mapping between names and indices, or a config with either."""
    entries = _entries(document)
    if not entries and isinstance(document, dict):
        entries = next(filter(None, map(_entries, document.values())), {})
    if not entries:
        return _collection(document, "")
    readings: Readings = {}
    errors = []
    for key, value in entries.items():
        try:
            readings |= {f"from {key}, {how}": names for how, names in _collection(value, key).items()}
        except ValueError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    return readings


def _collection(items: Any, key: str) -> Readings:
    """Return the readings of a list or a mapping. The `key` that it stands under may say which way it maps."""
    if isinstance(items, list | tuple):
        if items and all(isinstance(item, dict) for item in items):
            titles = [title for title in items[0] if all(type(item.get(title)) in (str, int) for item in items)]
            return tables.with_header(list(map(str, titles)), [[str(item[t]) for t in titles] for item in items])
        if items and all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
            return tables.with_header([], [list(map(_name, item)) for item in items])
        return {"as a list": list(map(_name, items))}
    if not isinstance(items, dict):
        raise ValueError("it is neither a list nor a mapping")
    keys, values = list(items), list(items.values())
    by_index, by_name = (all(as_index(item) is not None for item in side) for side in (keys, values))
    if by_index and by_name:  # the names are numbers too
        only_values_are_text = all(isinstance(v, str) for v in values) and (0 in keys or "0" in keys)
        by_index = not _BY_NAME.fullmatch(key)
        by_name = not by_index or not (_BY_INDEX.fullmatch(key) or only_values_are_text)
    elif not (by_index or by_name):
        raise ValueError("its keys and values are not indices, so the classes' order is unknown")
    sides = {"as index: name": (keys, values)} if by_index else {}
    sides |= {"as name: index": (values, keys)} if by_name else {}
    return possible({how: partial(in_order, side[0], list(map(_name, side[1]))) for how, side in sides.items()})


def _name(value: Any) -> str:
    """Return the class name that a value holds."""
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str) and SYNSET.fullmatch(value[0]):
        return with_synset(f"{value[0]} {_name(value[1])}")  # as Keras has them
    if type(value) not in (str, int):
        raise ValueError(f"{reprlib.Repr(maxlevel=1).repr(value)} is not a name")
    return str(value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a repeated key, which `json` would silently overwrite."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return found
