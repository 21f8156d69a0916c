"""Prepares a model for quantising: finds its layers, measures them on photos and evens out their inputs."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.targets.base import ExportError
from pipeline.targets.shared.quantising import calibration, equalising, layers
from pipeline.targets.shared.quantising.calibration import Channels, Range
from pipeline.targets.shared.quantising.layers import Layer
from pipeline.targets.shared.quantising.work import Work


@dataclass(frozen=True)
class Network:
    """A model that still computes in float, with all that is needed to write any int8 form of it."""

    model: Any
    inputs: dict[Layer, Channels]  # of every layer, in the graph's order
    work: Work
    fastest: frozenset[Layer]  # the layers that are faster in integers
    ranges: dict[str, Range]  # of every value that may pass between convolutions in 8 bits


def prepare(file: Path, photos: Callable[[], Iterable[np.ndarray]], scratch: Path) -> Network:
    """Load and calibrate a model. `photos` is called for each of the two passes over them."""
    model, found = layers.load(file)
    if not found:
        raise ExportError("it has no convolution or linear layer to quantise")
    inputs, output_sizes = calibration.channels(model, found, photos(), scratch)
    work = Work(model.graph, inputs, output_sizes)
    fastest = work.worthwhile(set(found))
    equalising.equalise(model.graph, found, inputs)

    values = layers.values_of(model.graph)
    nodes = static_nodes(model.graph, fastest)
    ends = [value.name for node in nodes for value in (node.inputs[0], node.outputs[0])]
    measured_at = {name: layers.after_relu(values[name]).name for name in ends}
    measured = calibration.ranges(model, list(measured_at.values()), photos(), scratch)
    ranges = {name: measured[other] for name, other in measured_at.items()}
    return Network(model, inputs, work, fastest, ranges)


def static_nodes(graph: Any, integer: Set[Layer]) -> list[Any]:
    """Return the nodes that run on 8-bit values with fixed ranges: these layers' convolutions, and links after them."""
    convolutions = {layer.name for layer in integer if layer.is_convolution}
    nodes, in_8_bits, clipped = [], set(), set()
    for node in graph:
        if node.name in convolutions:
            in_8_bits.add(node.inputs[0])
        elif not (layers.is_link(node) and in_8_bits.issuperset(node.inputs)):
            continue
        elif node.op_type == "Relu" and node.inputs[0] not in clipped:
            continue  # The quantiser drops a Relu, which is right only if its input's range starts at zero.
        output = node.outputs[0]
        if node.op_type in ("Conv", "Add") and layers.after_relu(output) is not output:
            clipped.add(output)
        in_8_bits.add(output)
        nodes.append(node)
    return nodes
