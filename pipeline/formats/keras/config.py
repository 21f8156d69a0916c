"""Read the layer graph from the config of a whole Keras model.

The config is only read as data: no class is looked up, and no `Lambda` is run.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

# A layer's position, as Keras 3 uses it to name weights. For each level of nesting, it holds the layer's class in lower
# case and the number of earlier layers of that class.
type Slot = tuple[tuple[str, int], ...]


class Node(NamedTuple):
    """A node is one layer of the graph, with its settings and the names of the layers that feed it."""

    name: str  # prefixed with the models that it is nested in, as in "backbone/conv1"
    type: str
    settings: dict[str, Any]
    inputs: tuple[str, ...]
    slot: Slot


def nodes(model: dict[str, Any], prefix: str = "", fed_by: tuple[str, ...] = (), outer: Slot = ()) -> Iterator[Node]:
    """Yield a node for each layer of `model`, including the layers of nested models.

    A nested model comes before its layers, and its `InputLayer` takes the nested model's inputs. The other arguments
    serve that recursion: they are the nested model's name, inputs and slot.
    """
    config, seen, previous = model["config"], Counter[str](), fed_by
    for layer in config if isinstance(config, list) else config.get("layers", ()):
        kind, layer_config = str(layer["class_name"]).rpartition(">")[2], layer["config"]
        settings = layer_config if isinstance(layer_config, dict) else {}
        name, slot = prefix + str(layer.get("name") or settings.get("name")), (*outer, (kind.lower(), seen[kind]))
        seen[kind] += 1
        if kind == "InputLayer":
            inputs = fed_by
        elif "inbound_nodes" in layer:
            inputs = tuple(prefix + other for other in _source_layers(layer["inbound_nodes"]))
        else:  # in a Sequential model
            inputs = previous
        yield Node(name, kind, settings, inputs, slot)
        inner = settings.get("layers") if settings else layer_config
        if isinstance(inner, list) and all(isinstance(item, dict) and "class_name" in item for item in inner):
            yield from nodes(layer, f"{name}/", inputs, slot)
        previous = (name,)


def _source_layers(calls: Any) -> Iterator[str]:
    """Yield the name of each layer whose output appears in `calls`, a layer's `inbound_nodes`.

    Keras 2 and 3 both refer to a tensor as [layer, call, output], at any depth of a call's arguments.
    """
    if isinstance(calls, dict):
        calls = list(calls.values())
    elif not isinstance(calls, list):
        return
    elif [type(item) for item in calls[:3]] == [str, int, int]:
        yield calls[0]
        calls = calls[3:]
    for item in calls:
        yield from _source_layers(item)
