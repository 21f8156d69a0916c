"""YOLOv3's Darknet-53 body, as a table on the general mapping."""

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
# timm reloads a leaky ReLU with a slope of 0.01 whatever was saved. A PReLU's slope is a weight.
MODEL_ARGS = {"act_layer": "prelu"}
STRIDE = 32  # the paddings of the two libraries agree where the input's sides are multiples of this
SLOPE, EPSILON = 0.1, 1e-3  # where the file holds only weights

_TIMM_EPSILON = 1e-5
_BLOCKS = (1, 2, 8, 8, 4)


class Unit(NamedTuple):
    """A convolution, its batch norm and its activation."""

    name: str  # in timm
    kernel: tuple[int, int, int, int]
    stride: int = 1
    residual: bool = False  # it ends a block


class Found(NamedTuple):
    unit: Unit
    convolution: Layer
    norm: Layer
    slope: float = SLOPE
    epsilon: float = EPSILON


class Body(NamedTuple):
    units: list[Found]
    assumed: bool  # the file does not record the slope, the epsilon and the wiring
    size: tuple[int, int] | None  # of the input, where the file fixes it
    unused: list[Layer]


class MisfitError(Exception):
    def __init__(self, reached: int, text: str) -> None:
        super().__init__(text)
        self.reached = reached  # units that fit


def units() -> Iterator[Unit]:
    yield Unit("stem.conv1", (3, 3, 3, 32))
    for stage, blocks in enumerate(_BLOCKS):
        half = 32 * 2**stage
        yield Unit(f"stages.{stage}.conv_down", (3, 3, half, 2 * half), stride=2)
        for block in range(blocks):
            yield Unit(f"stages.{stage}.blocks.{block}.conv1", (1, 1, 2 * half, half))
            yield Unit(f"stages.{stage}.blocks.{block}.conv2", (3, 3, half, 2 * half), residual=True)


def find(file: KerasFile) -> Body:
    """A detector may hold the body among its own layers, or as a nested model."""
    weighted = [layer for layer in file.layers if layer.weights]
    misfits = []
    for scope in dict.fromkeys(layer.scope for layer in weighted):
        try:
            found, size = _paired([layer for layer in weighted if layer.scope == scope]), None
            if described := all(one.convolution.node and one.norm.node for one in found):
                found, size = _wired(found, file.graph)
            else:
                _require_likely([layer for layer in file.layers if layer.scope == scope], len(found))
        except MisfitError as error:
            misfits.append(error)
            continue
        used = {id(layer) for one in found for layer in (one.convolution, one.norm)}
        return Body(found, not described, size, [layer for layer in weighted if id(layer) not in used])
    raise max(misfits, key=lambda error: error.reached)


def tensors(body: Body) -> mapping.Arrays:
    """For timm's `ARCHITECTURE` with `MODEL_ARGS`."""
    found: mapping.Arrays = {}
    for one in body.units:
        name = one.unit.name
        found |= mapping.tensors(one.convolution, f"{name}.conv") | mapping.tensors(one.norm, f"{name}.bn")
        # No argument sets timm's epsilon, and only its sum with the variance counts.
        found[f"{name}.bn.running_var"] = found[f"{name}.bn.running_var"] + np.float32(one.epsilon - _TIMM_EPSILON)
        found[f"{name}.bn.act.weight"] = np.full(1, one.slope, np.float32)
    return found


def notes(file: KerasFile, body: Body) -> list[str]:
    assumed = f"The file holds only weights, so the slope of {SLOPE} and the epsilon of {EPSILON} are YOLOv3's."
    return [
        *([assumed] if body.assumed else []),
        "The leaky ReLUs became PReLUs of the same slope, and the variances hold Keras' epsilon in place of timm's.",
        f"It takes RGB in 0..1, as YOLOv3 does, with sides that are multiples of {STRIDE}.",
        *file.left_out(body.unused),
    ]


def _require_likely(layers: Sequence[Layer], reached: int) -> None:
    """Without a graph, the layers that have no weights still show some other networks by their default names."""
    kinds = {re.sub(r"[^a-z]", "", (layer.type or layer.name).lower()): layer for layer in reversed(layers)}
    other = next((kinds[kind] for kind in ("relu", "activation", "mish") if kind in kinds), None)
    if other and not any("leaky" in kind for kind in kinds):
        raise MisfitError(reached, f"{other.name} stands where Darknet-53 has a LeakyReLU")
    if "leakyrelu" in kinds and not any("pad" in kind for kind in kinds):
        raise MisfitError(
            reached, "it has no layer that pads at the top and left, as Darknet-53 has before each stride"
        )


def _paired(layers: Sequence[Layer]) -> list[Found]:
    """Each kind in its own order, which is all that every layout records."""
    norms = iter(layer for layer in layers if mapping.kind(layer) == "batch norm")
    others = iter(layer for layer in layers if mapping.kind(layer) != "batch norm")
    found: list[Found] = []
    for unit in units():
        convolution, norm, theirs = next(others, None), next(norms, None), f"Darknet-53's {unit.name}"
        if convolution and _shapes(convolution) != {"kernel": unit.kernel}:
            has = " and ".join(f"a {role} of {shape}" for role, shape in _shapes(convolution).items())
            raise MisfitError(
                len(found), f"{convolution.name} has {has}, where {theirs} has only a kernel of {unit.kernel}"
            )
        if not (convolution and norm):
            raise MisfitError(
                len(found), f"it has no {'batch norm' if convolution else 'convolution'} left for {theirs}"
            )
        if set(_shapes(norm).values()) != {unit.kernel[-1:]}:
            raise MisfitError(len(found), f"{norm.name} is not of the {unit.kernel[-1]} channels of {theirs}")
        found.append(Found(unit, convolution, norm))
    return found


def _shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    return {role: tuple(dataset.shape) for role, dataset in layer.weights.items()}


def _wired(found: list[Found], graph: list[Node]) -> tuple[list[Found], tuple[int, int] | None]:
    """Follows the file's graph, since tensors of the right shapes can belong to another network."""
    nodes, users = {node.name: node for node in graph}, defaultdict(list)
    for node in graph:
        users[frozenset(node.inputs)].append(node)
    result: list[Found] = []
    ends: list[str] = []  # what each unit gives to the next
    size = None

    def require(holds: object, node: Node, what: str) -> None:
        if not holds:
            raise MisfitError(len(found) + len(result), f"{node.name} {what}, unlike Darknet-53's {one.unit.name}")

    for one in found:
        convolution, norm, stride = nodes[one.convolution.name], nodes[one.norm.name], one.unit.stride
        paddings = ["valid"] if stride == 2 else ["same", "valid"] if one.unit.kernel[0] == 1 else ["same"]
        plain: dict[str, list[Any]] = {
            "strides": [[stride, stride]],
            "padding": paddings,
            "dilation_rate": [[1, 1]],
            "activation": ["linear"],
            "data_format": ["channels_last"],
        }
        for key, allowed in plain.items():
            value = convolution.settings.get(key, allowed[0])
            require(value in allowed, convolution, f"has the {key} {value}")
        first = convolution
        if stride == 2:
            first = nodes[convolution.inputs[0]]
            require(first.settings.get("padding") in _TOP_LEFT, convolution, "is not padded at the top and left")
        if ends:
            require(first.inputs == (ends[-1],), first, f"does not take the output of {ends[-1]}")
        while not ends and first.inputs:
            first = nodes.pop(first.inputs[0])  # so that a graph with a cycle is an error, and no endless walk
            require(first.type == "InputLayer" or _scales_bytes(first), first, "changes the input")
            size = _size(first) or size
        require(norm.inputs == (convolution.name,), norm, f"does not take the output of {convolution.name}")
        require(norm.settings.get("axis", -1) in (-1, 3, [-1], [3]), norm, "normalises another axis")
        leaky = [node for node in users[frozenset([norm.name])] if node.type == "LeakyReLU"]
        require(leaky, norm, "is not followed by a LeakyReLU")
        last = leaky[0]
        slope = last.settings.get("negative_slope", last.settings.get("alpha"))
        if one.unit.residual:
            sums = [node for node in users[frozenset([last.name, ends[-2]])] if _adds(node)]
            require(sums, last, f"is not added to {ends[-2]}")
            last = sums[0]
        ends.append(last.name)
        result.append(one._replace(slope=_number(slope), epsilon=_number(norm.settings["epsilon"])))
    return result, size


_TOP_LEFT = ([[1, 0], [1, 0]], [[1, 1], [1, 1]])  # on even sides, a stride of 2 never reaches the other two


def _adds(node: Node) -> bool:
    operation = node.settings.get("function") or node.settings.get("node_def", {}).get("op")
    return node.type == "Add" or operation in ("__operators__.add", "math.add", "AddV2")


def _scales_bytes(node: Node) -> bool:
    """The release's processor does that."""
    scale = node.settings.get("scale")
    by_255 = isinstance(scale, float) and math.isclose(scale, 1 / 255, rel_tol=1e-6)
    return node.type == "Rescaling" and by_255 and not node.settings.get("offset")


def _size(node: Node) -> tuple[int, int] | None:
    shape = node.settings.get("batch_shape") or node.settings.get("batch_input_shape") or [None] * 4
    return (int(shape[1]), int(shape[2])) if shape[1] and shape[2] else None


def _number(value: Any) -> float:
    """Some versions write a NumPy scalar as an object."""
    return float(value.get("config", value)["value"] if isinstance(value, dict) else value)
