"""Find YOLOv3's Darknet-53 body in a Keras file, and give its tensors timm's names."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.formats.keras import mapping
from pipeline.formats.keras.config import Node
from pipeline.formats.keras.file import KerasFile, Layer

ARCHITECTURE = "darknet53"
# timm reloads a leaky ReLU with a slope of 0.01 whatever was saved. A PReLU keeps its slope, which is a weight.
MODEL_ARGS = {"act_layer": "prelu"}
STRIDE = 32  # Keras and timm pad alike if the input's sides are multiples of this
SLOPE, EPSILON = 0.1, 1e-3  # YOLOv3's values, assumed if the file holds only weights

_TIMM_EPSILON = 1e-5
_BLOCKS = (1, 2, 8, 8, 4)  # residual blocks in each stage
# These two paddings are equivalent: on even sides, a stride of 2 never reaches the padding at the bottom and right.
_TOP_LEFT = ([[1, 0], [1, 0]], [[1, 1], [1, 1]])


class Unit(NamedTuple):
    """A unit is one convolution of Darknet-53, with its batch norm and its activation."""

    name: str  # in timm
    kernel: tuple[int, int, int, int]  # in Keras' order: height, width, input channels, output channels
    stride: int = 1
    residual: bool = False  # whether it ends a block, so that the block's input is added to its output


class Match(NamedTuple):
    """A match pairs a unit with the Keras layers that implement it."""

    unit: Unit
    convolution: Layer
    norm: Layer
    slope: float = SLOPE
    epsilon: float = EPSILON


class Body(NamedTuple):
    """A body is the Darknet-53 that was found in a Keras file."""

    units: list[Match]
    assumed: bool  # true if the file does not record the slope, the epsilon and the connections
    size: tuple[int, int] | None  # the input's height and width, if the file fixes them
    unused: list[Layer]  # the other layers with weights, such as a detector's head


class MisfitError(Exception):
    """The layers are not a Darknet-53. The message names the first difference."""

    def __init__(self, reached: int, text: str) -> None:
        super().__init__(text)
        self.reached = reached  # how far the match got, so that `find` can report the closest one


def units() -> Iterator[Unit]:
    """Yield Darknet-53's units in the order in which they run."""
    yield Unit("stem.conv1", (3, 3, 3, 32))
    for stage, blocks in enumerate(_BLOCKS):
        half = 32 * 2**stage
        yield Unit(f"stages.{stage}.conv_down", (3, 3, half, 2 * half), stride=2)
        for block in range(blocks):
            yield Unit(f"stages.{stage}.blocks.{block}.conv1", (1, 1, 2 * half, half))
            yield Unit(f"stages.{stage}.blocks.{block}.conv2", (3, 3, half, 2 * half), residual=True)


def find(file: KerasFile) -> Body:
    """Return the Darknet-53 in the file, or raise the `MisfitError` of the closest match.

    A detector may hold the body among its own layers, or as a nested model.
    """
    weighted = [layer for layer in file.layers if layer.weights]
    misfits = []
    for scope in dict.fromkeys(layer.scope for layer in weighted):
        try:
            matches, size = _match_by_shape([layer for layer in weighted if layer.scope == scope]), None
            if has_graph := all(match.convolution.node and match.norm.node for match in matches):
                matches, size = _check_graph(matches, file.graph)
            else:
                _check_names([layer for layer in file.layers if layer.scope == scope], len(matches))
        except MisfitError as error:
            misfits.append(error)
            continue
        used = {id(layer) for match in matches for layer in (match.convolution, match.norm)}
        return Body(matches, not has_graph, size, [layer for layer in weighted if id(layer) not in used])
    raise max(misfits, key=lambda error: error.reached)


def tensors(body: Body) -> mapping.Arrays:
    """Return the body's state dict, for timm's `ARCHITECTURE` built with `MODEL_ARGS`."""
    state: mapping.Arrays = {}
    for match in body.units:
        name = match.unit.name
        state |= mapping.tensors(match.convolution, f"{name}.conv") | mapping.tensors(match.norm, f"{name}.bn")
        # No argument sets timm's epsilon. Only variance + epsilon matters, so the variance takes the difference.
        state[f"{name}.bn.running_var"] = state[f"{name}.bn.running_var"] + np.float32(match.epsilon - _TIMM_EPSILON)
        state[f"{name}.bn.act.weight"] = np.full(1, match.slope, np.float32)
    return state


def notes(file: KerasFile, body: Body) -> list[str]:
    """Return sentences that tell the user what the conversion assumed, changed and left out."""
    assumed = f"The file holds only weights, so the slope of {SLOPE} and the epsilon of {EPSILON} are YOLOv3's."
    return [
        *([assumed] if body.assumed else []),
        "The leaky ReLUs became PReLUs of the same slope, and the variances hold Keras' epsilon in place of timm's.",
        f"It takes RGB in 0..1, as YOLOv3 does, with sides that are multiples of {STRIDE}.",
        *file.left_out(body.unused),
    ]


def _check_names(layers: Sequence[Layer], reached: int) -> None:
    """Raise `MisfitError` if the layers without weights suggest another network.

    This is for files without a graph, where only the types or default names of those layers give a hint.
    """
    kinds = {re.sub(r"[^a-z]", "", (layer.type or layer.name).lower()): layer for layer in reversed(layers)}
    other = next((kinds[kind] for kind in ("relu", "activation", "mish") if kind in kinds), None)
    if other and not any("leaky" in kind for kind in kinds):
        raise MisfitError(reached, f"{other.name} stands where Darknet-53 has a LeakyReLU")
    if "leakyrelu" in kinds and not any("pad" in kind for kind in kinds):
        raise MisfitError(reached, "it has no layer that pads the top and left, as Darknet-53 has before each stride")


def _match_by_shape(layers: Sequence[Layer]) -> list[Match]:
    """Match each unit with the next convolution and the next batch norm, and check their shapes.

    The two kinds are taken separately, since some layouts record only the order within each kind.
    """
    norms = iter(layer for layer in layers if mapping.kind(layer) == "batch norm")
    others = iter(layer for layer in layers if mapping.kind(layer) != "batch norm")
    matches: list[Match] = []
    for index, unit in enumerate(units()):
        convolution, norm, title = next(others, None), next(norms, None), f"Darknet-53's {unit.name}"
        if not convolution:
            raise MisfitError(index, f"it has no convolution left for {title}")
        if _shapes(convolution) != {"kernel": unit.kernel}:
            has = " and ".join(f"a {role} of {shape}" for role, shape in _shapes(convolution).items())
            raise MisfitError(index, f"{convolution.name} has {has}, where {title} has only a kernel of {unit.kernel}")
        if not norm:
            raise MisfitError(index, f"it has no batch norm left for {title}")
        if set(_shapes(norm).values()) != {unit.kernel[-1:]}:
            raise MisfitError(index, f"{norm.name} does not have the {unit.kernel[-1]} channels of {title}")
        matches.append(Match(unit, convolution, norm))
    return matches


def _shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    return {role: tuple(dataset.shape) for role, dataset in layer.weights.items()}


def _check_graph(matches: list[Match], graph: list[Node]) -> tuple[list[Match], tuple[int, int] | None]:
    """Check the matched layers' settings and connections against the file's graph.

    Tensors of the right shapes can belong to another network. Return the matches with the slope and epsilon that the
    graph records, and the input's size if the graph fixes it.
    """
    nodes, consumers = {node.name: node for node in graph}, defaultdict(list)
    for node in graph:
        consumers[frozenset(node.inputs)].append(node)
    checked: list[Match] = []
    ends: list[str] = []  # the name of each unit's last node, which feeds the next unit
    size = None

    def require(condition: object, node: Node, problem: str) -> None:
        if not condition:
            raise MisfitError(
                len(matches) + len(checked), f"{node.name} {problem}, unlike Darknet-53's {match.unit.name}"
            )

    for match in matches:
        convolution, norm, stride = nodes[match.convolution.name], nodes[match.norm.name], match.unit.stride
        paddings = ["valid"] if stride == 2 else ["same"]
        if match.unit.kernel[0] == 1:  # a 1x1 kernel is never padded
            paddings.append("valid")
        expected: dict[str, list[Any]] = {
            "strides": [[stride, stride]],
            "padding": paddings,
            "dilation_rate": [[1, 1]],
            "activation": ["linear"],
            "data_format": ["channels_last"],
        }
        for key, allowed in expected.items():
            value = convolution.settings.get(key, allowed[0])
            require(value in allowed, convolution, f"has the {key} {value}")
        first = convolution
        if stride == 2:
            first = nodes[convolution.inputs[0]]
            require(first.settings.get("padding") in _TOP_LEFT, convolution, "is not padded at the top and left")
        if ends:
            require(first.inputs == (ends[-1],), first, f"does not take the output of {ends[-1]}")
        # From the first unit, walk back to the model's input.
        while not ends and first.inputs:
            first = nodes.pop(first.inputs[0])  # popped, so that a cycle raises and does not loop forever
            require(first.type == "InputLayer" or _divides_by_255(first), first, "changes the input")
            size = _input_size(first) or size
        require(norm.inputs == (convolution.name,), norm, f"does not take the output of {convolution.name}")
        require(norm.settings.get("axis", -1) in (-1, 3, [-1], [3]), norm, "normalises another axis")
        leaky = [node for node in consumers[frozenset([norm.name])] if node.type == "LeakyReLU"]
        require(leaky, norm, "is not followed by a LeakyReLU")
        last = leaky[0]
        slope = last.settings.get("negative_slope", last.settings.get("alpha"))
        if match.unit.residual:
            sums = [node for node in consumers[frozenset([last.name, ends[-2]])] if _is_addition(node)]
            require(sums, last, f"is not added to {ends[-2]}")
            last = sums[0]
        ends.append(last.name)
        checked.append(match._replace(slope=_as_float(slope), epsilon=_as_float(norm.settings["epsilon"])))
    return checked, size


def _is_addition(node: Node) -> bool:
    """Return whether the node is an addition, either as a layer or as a TensorFlow operation."""
    operation = node.settings.get("function") or node.settings.get("node_def", {}).get("op")
    return node.type == "Add" or operation in ("__operators__.add", "math.add", "AddV2")


def _divides_by_255(node: Node) -> bool:
    """Return whether the node only divides by 255, which the release's image processor does instead."""
    scale = node.settings.get("scale")
    by_255 = isinstance(scale, float) and math.isclose(scale, 1 / 255, rel_tol=1e-6)
    return node.type == "Rescaling" and by_255 and not node.settings.get("offset")


def _input_size(node: Node) -> tuple[int, int] | None:
    """Return the height and width that an input layer fixes, or None if it leaves them open."""
    shape = node.settings.get("batch_shape") or node.settings.get("batch_input_shape") or [None] * 4
    return (int(shape[1]), int(shape[2])) if shape[1] and shape[2] else None


def _as_float(value: Any) -> float:
    """Return a setting as a float. Some versions of Keras write a NumPy scalar as an object."""
    return float(value.get("config", value)["value"] if isinstance(value, dict) else value)
