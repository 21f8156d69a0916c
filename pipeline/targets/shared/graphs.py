"""Small edits of an ONNX graph, which the fp16 and int8 exports share."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnxscript import ir

_LARGEST_SINGLE_FILE = 2_000_000_000  # Protobuf's limit is 2 GiB, and the nodes need some of that.


def constant(value: Any) -> np.ndarray | None:
    """Return the numbers of an initializer, or None for any other value."""
    return value.const_value.numpy() if value is not None and value.is_initializer() else None


def add_constant(graph: Any, name: str, array: np.ndarray) -> Any:
    """Add an initializer to the graph, and return it."""
    value = ir.val(name, const_value=ir.tensor(np.asarray(array, order="C"), name=name))
    graph.register_initializer(value)
    return value


def set_constant(value: Any, array: np.ndarray) -> None:
    """Give a float initializer other numbers of the same shape."""
    value.const_value = ir.tensor(np.asarray(array, np.float32, order="C"), name=value.name)


def named_node(operator: str, inputs: list[Any], name: str, **attributes: Any) -> Any:
    """Return a node that has the same name as its one output."""
    return ir.node(operator, inputs, attributes, outputs=[ir.val(name)], name=name)


def store_as(value: Any, stored: np.ndarray, *factors: np.ndarray) -> None:
    """Replace a float initializer with a smaller array, and with nodes that cast it and multiply it by the factors.

    ONNX Runtime computes these nodes once, as it loads the file. It would run a DequantizeLinear for every photo.
    """
    graph, name = value.graph, value.name
    nodes = [named_node("Cast", [add_constant(graph, f"{name}/stored", stored)], f"{name}/cast", to=ir.DataType.FLOAT)]
    for index, factor in enumerate(factors):
        inputs = [nodes[-1].outputs[0], add_constant(graph, f"{name}/factor{index}", factor.astype(np.float32))]
        nodes.append(named_node("Mul", inputs, f"{name}/scaled{index}"))
    graph.insert_before(graph[0], nodes)
    value.replace_all_uses_with(nodes[-1].outputs[0])
    del graph.initializers[name]


def save(model: Any, file: Path) -> None:
    """Write the model whole or not at all. Weights too large for one file go beside it, in `<file>_data`."""
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
    ir.external_data.load_to_model(model)
    with TemporaryDirectory(dir=file.parent) as scratch:
        weights = f"{file.name}_data" if size > _LARGEST_SINGLE_FILE else None
        ir.save(model, Path(scratch, file.name), format="protobuf", external_data=weights)
        for written in sorted(Path(scratch).iterdir(), reverse=True):
            written.replace(file.with_name(written.name))
