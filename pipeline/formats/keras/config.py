"""The graph that a whole model's file describes. It is only read: no class is looked up, and no `Lambda` is run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

type Slot = tuple[tuple[str, int], ...]  # for each level of nesting: the class, and how many of it came before


class Node(NamedTuple):
    name: str  # with the models that it is nested in
    type: str
    settings: dict[str, Any]
    inputs: tuple[str, ...]
    slot: Slot


def nodes(model: dict[str, Any], prefix: str = "", fed_by: tuple[str, ...] = (), outer: Slot = ()) -> Iterator[Node]:
    """A nested model comes before its layers, and its `InputLayer` takes what the model is given."""
    config, seen, previous = model["config"], Counter[str](), fed_by
    for layer in config if isinstance(config, list) else config.get("layers", ()):
        kind, settings = str(layer["class_name"]).rpartition(">")[2], layer["config"]
        own = settings if isinstance(settings, dict) else {}
        name, slot = prefix + str(layer.get("name") or own.get("name")), (*outer, (kind.lower(), seen[kind]))
        seen[kind] += 1
        if "inbound_nodes" in layer and kind != "InputLayer":
            inputs = tuple(prefix + other for other in _named(layer["inbound_nodes"]))
        else:
            inputs = fed_by if kind == "InputLayer" else previous
        yield Node(name, kind, own, inputs, slot)
        inner = own.get("layers") if own else settings
        if isinstance(inner, list) and all(isinstance(item, dict) and "class_name" in item for item in inner):
            yield from nodes(layer, f"{name}/", inputs, slot)
        previous = (name,)


def _named(calls: Any) -> Iterator[str]:
    """Both versions refer to a tensor as [layer, call, output], at any depth of a call's arguments."""
    if isinstance(calls, list) and [type(item) for item in calls[:3]] == [str, int, int]:
        yield calls[0]
        calls = calls[3:]
    for item in calls.values() if isinstance(calls, dict) else calls if isinstance(calls, list) else ():
        yield from _named(item)
