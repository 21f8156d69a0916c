"""Counts the work that integers save, so that a choice never depends on a clock.

The unit is one multiplication in fp32. The rates are those of ONNX Runtime on a CPU without VNNI, where integers gain
least, so that what counts as a saving is one on other CPUs too.
"""

from collections.abc import Iterator, Set
from typing import Any

from pipeline.targets.shared.quantising.calibration import Channels
from pipeline.targets.shared.quantising.layers import Layer, is_link, values_of

_SAVED_PER_PRODUCT = 0.5
_SAVED_PER_WEIGHT = 3.0  # A quarter as many bytes are read from memory.
_COST_PER_CONVERSION = 14.0  # of one value between float and 8 bits
_COST_PER_REORDERING = (
    14.0  # An integer convolution also needs the channels last, and a float one needs them in blocks.
)
_FEWEST_CHANNELS = 16


class Work:
    """Knows what each layer saves in integers, which depends on whether its neighbours run in integers too."""

    def __init__(self, graph: Any, inputs: dict[Layer, Channels], output_sizes: dict[Layer, int]) -> None:
        values = values_of(graph)
        convolutions = {layer.name: layer for layer in inputs if layer.is_convolution}
        self.total = 0.0  # of all layers in float
        self._gains: dict[Layer, float] = {}
        # Each end of a layer has its size, and the layers beyond it. None stands for an operator that needs floats.
        self._ends: dict[Layer, list[tuple[int, set[Layer | None]]]] = {}
        self._neighbours: dict[Layer, set[Layer]] = {layer: set() for layer in inputs}
        for layer, size in output_sizes.items():
            weights = layer.weights(graph)
            products = size * weights[0].size
            self.total += products + weights.size * _SAVED_PER_WEIGHT
            is_wide = layer.groups == 1 and weights.shape[1] >= _FEWEST_CHANNELS
            is_depthwise = layer.groups > 1 and weights.shape[:2] == (layer.groups, 1)
            if not (is_wide or is_depthwise):
                continue  # Its integer kernel is slower than its float one.
            # A depthwise convolution is as fast either way, but in integers it spares its neighbours a conversion.
            self._gains[layer] = products * _SAVED_PER_PRODUCT + weights.size * _SAVED_PER_WEIGHT if is_wide else 0.0
            before: set[Layer | None] = {None}
            after: set[Layer | None] = {None}
            if layer.is_convolution:
                before = {convolutions.get(name) for name in _makers(values[layer.input])}
                after = {convolutions.get(name) for name in _readers(values[layer.output])}
            self._ends[layer] = [(inputs[layer].size, before), (size, after)]
            for other in filter(None, before | after):
                self._neighbours[other].add(layer)

    def saved(self, integer: Set[Layer]) -> float:
        """Return the work that is saved if these layers run in integers."""
        return sum(self._saved_by(layer, integer) for layer in self._gains if layer in integer)

    def lost_without(self, layer: Layer, integer: Set[Layer]) -> float:
        """Return how much less work is saved if this one of the integer layers goes back to float."""
        rest = integer - {layer}
        neighbours = self._neighbours[layer] & rest
        return self._saved_by(layer, integer) + sum(
            self._saved_by(other, integer) - self._saved_by(other, rest) for other in neighbours
        )

    def worthwhile(self, layers: Set[Layer]) -> frozenset[Layer]:
        """Return those of the layers that are faster in integers."""
        integer = {layer for layer in self._gains if layer in layers}
        while True:
            count = len(integer)
            for layer in self._gains:
                if layer in integer and self.lost_without(layer, integer) <= 0:
                    integer.remove(layer)
            if len(integer) == count:
                break
        # Neighbours may each spare the other a conversion, and still be slower together than in float.
        for island in list(self._islands(integer)):
            if self.saved(island) <= 0:
                integer -= island
        return frozenset(integer)

    def _islands(self, integer: Set[Layer]) -> Iterator[set[Layer]]:
        """Yield the sets of integer layers that are joined to each other."""
        left = set(integer)
        while left:
            island = [left.pop()]
            for layer in island:  # It grows meanwhile.
                island += self._neighbours[layer] & left
                left -= self._neighbours[layer]
            yield set(island)

    def _saved_by(self, layer: Layer, integer: Set[Layer]) -> float:
        """Return the layer's gain less its conversions. An end with several neighbours pays for its share in float."""
        converted = sum(size * len(beyond - integer) // len(beyond) for size, beyond in self._ends[layer] if beyond)
        return self._gains[layer] - converted * (_COST_PER_CONVERSION + _COST_PER_REORDERING * layer.is_convolution)


def _makers(value: Any) -> Iterator[str]:
    """Yield the names of the nodes whose results reach the value through links, or an empty one for the photo."""
    values = [value]
    for current in values:  # It grows meanwhile.
        node = current.producer()
        if node and is_link(node):
            values += [other for other in node.inputs if other not in values]
        else:
            yield node.name if node else ""


def _readers(value: Any) -> Iterator[str]:
    """Yield the names of the nodes that the value reaches through links, or an empty one for the graph's output."""
    values = [value]
    for current in values:  # It grows meanwhile.
        if current.is_graph_output():
            yield ""
        for node in current.consumers():
            if not is_link(node):
                yield node.name
            elif node.outputs[0] not in values:
                values.append(node.outputs[0])
