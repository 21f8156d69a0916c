"""The five layouts of a Keras file, as one list of layers."""

import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core import extras, limits
from pipeline.core.errors import InputError
from pipeline.formats.keras import config
from pipeline.formats.keras.config import Node

MAX_CONFIG_BYTES = 50_000_000

BATCH_NORM = ("gamma", "beta", "moving_mean", "moving_variance")
# Keras 3 only numbers a layer's tensors.
_ROLES = {
    r"conv[123]d(transpose)?|depthwiseconv[12]d|dense": ("kernel", "bias"),
    r"separableconv[12]d": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"batchnormalization": BATCH_NORM,
}
_DAMAGED = (
    OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class Layer(NamedTuple):
    name: str
    type: str | None  # where the file says
    weights: dict[str, Any]  # by role, such as kernel: datasets that are read when indexed
    scope: str = ""  # the model that it is nested in
    node: Node | None = None


@dataclass(frozen=True)
class KerasFile:
    layout: str
    version: str | None
    layers: list[Layer]
    graph: list[Node]  # empty in a file of weights only
    others: list[str]
    ordered: bool  # else only within each type

    def left_out(self, layers: list[Layer]) -> list[str]:
        """Notes that account for these layers, and for the tensors of no layer."""
        tensors, names = sum(len(layer.weights) for layer in layers), [layer.name for layer in layers]
        shown = ", ".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])
        return [f"Not used: the {tensors} tensors of {len(names)} other layers ({shown})."] * bool(layers) + [
            f"Not used: {len(self.others)} tensors of no layer, such as {name}." for name in self.others[:1]
        ]


@contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    extras.require("A Keras file", "h5py", extra="keras")
    limit = limits.unpacked(path.stat().st_size)
    with ExitStack() as stack:
        try:
            yield _read(path, limit, stack)
        except _DAMAGED as error:
            if isinstance(error, OSError) and error.errno:  # not h5py's word for a damaged file
                raise
            raise InputError(
                f"Cannot read {path} as a Keras file: {str(error)[:300]}.",
                "Check that it is whole, and that Keras' `save` or `save_weights` wrote it.",
            ) from error


def _read(path: Path, limit: int, stack: ExitStack) -> KerasFile:
    import h5py

    with path.open("rb") as stream:
        zipped = stream.read(2) == b"PK"
    source, model, version = _unzipped(path, limit, stack) if zipped else (path, None, None)
    root = stack.enter_context(h5py.File(source, "r"))
    found: dict[str, Any] = {"": root}
    root.visititems(found.__setitem__)  # which follows no link to another file
    datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
    if outside := [name for name, item in datasets.items() if item.external or item.is_virtual]:
        raise ValueError(f"{outside[0]} is stored in another file")
    if sum(item.nbytes for item in datasets.values()) > limit:
        raise ValueError(limits.TOO_DENSE)

    model = model or json.loads(root.attrs.get("model_config", "null"))
    graph = list(config.nodes(model)) if model else []
    version = version or (_text(root.attrs["keras_version"]) if "keras_version" in root.attrs else None)
    top = "model_weights" if "model_weights" in found else ""
    if legacy := any(name.startswith("layer_names") for name in found[top].attrs):
        layers = list(_by_names(found, top, {node.name: node for node in graph}))
        layout = f"Keras {(version or '2')[0]} {'model' if model else 'weights'}"
    else:
        layers, layout = _by_slots(found, graph), ".keras" if zipped else ".weights.h5"
    if not (used := {item.name for layer in layers for item in layer.weights.values()}):
        raise ValueError("it holds no layer with weights")
    others = [name for name, item in datasets.items() if item.name not in used]
    return KerasFile(layout, version, layers, graph, others, ordered=legacy or bool(graph))


def _unzipped(path: Path, limit: int, stack: ExitStack) -> tuple[Any, Any, str | None]:
    """The weights go to a temporary file, since HDF5 seeks and a zip cannot."""
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if sizes.pop("model.weights.h5", 0) > limit or max(sizes.values(), default=0) > MAX_CONFIG_BYTES:
            raise ValueError(limits.TOO_DENSE)
        weights = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with archive.open("model.weights.h5") as member:
            shutil.copyfileobj(member, weights)
        about = json.loads(archive.read("metadata.json")) if "metadata.json" in sizes else {}
        return weights, json.loads(archive.read("config.json")), about.get("keras_version")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _listed(group: Any, name: str) -> list[str]:
    """Keras 2 splits a list that is too long for one attribute."""
    parts = [name] if name in group.attrs else takewhile(group.attrs.__contains__, (f"{name}{n}" for n in count()))
    return [_text(item) for part in parts for item in group.attrs[part]]


def _by_names(found: dict[str, Any], top: str, graph: dict[str, Node]) -> Iterator[Layer]:
    for name in _listed(found[top], "layer_names"):
        place = f"{top}/{name}".lstrip("/")
        owners: dict[str, dict[str, Any]] = {}
        for weight in _listed(found[place], "weight_names"):
            owner, _, role = weight.rpartition("/")
            owners.setdefault(owner, {})[role.partition(":")[0]] = found[f"{place}/{weight}"]
        # The names within one layer need not be the layer's. Several owners are the layers of a nested model.
        if len(owners) <= 1:
            node = graph.get(name)
            yield Layer(name, node.type if node else None, next(iter(owners.values()), {}), "", node)
            continue
        for owner, weights in owners.items():
            inner = f"{name}/{owner.removeprefix(f'{name}/')}"
            node = graph.get(inner)
            yield Layer(inner, node.type if node else None, weights, name, node)


def _by_slots(found: dict[str, Any], graph: list[Node]) -> list[Layer]:
    """Keras 3 names each group after the layer's class, and counts those of a class in the model's order."""
    nodes = {node.slot: node for node in graph}
    layers = {}
    for place, group in found.items():
        *path, last = place.split("/")
        if last != "vars" or not path or re.match("optimizer|_?compile|metrics|_metrics", path[0]):
            continue
        path = [part for part in path if part != "layers"]
        numbered = (re.fullmatch(r"(.*?)(?:_([0-9]+))?", part, re.DOTALL) for part in path)
        slot = tuple((part[1].replace("_", ""), int(part[2] or 0)) for part in numbered if part)
        node, kind = nodes.get(slot), slot[-1][0]
        tensors = [found[f"{place}/{n}"] for n in sorted(group, key=lambda n: (len(n), n))]
        roles = next((list(roles) for pattern, roles in _ROLES.items() if re.fullmatch(pattern, kind)), [])
        if kind == "batchnormalization":
            absent = [role for role, key in (("gamma", "scale"), ("beta", "center")) if node and not node.settings[key]]
            roles = [role for role in roles if role not in absent]
            roles = roles if len(roles) == len(tensors) else []
        weights = dict(zip(roles if len(roles) >= len(tensors) else map(str, count()), tensors, strict=False))
        scope = "/".join(path[:-1])
        name = node.name if node else "/".join(filter(None, [scope, _text(group.attrs.get("name", path[-1]))]))
        layers[slot] = Layer(name, node.type if node else re.sub("_[0-9]+$", "", path[-1]), weights, scope, node)
    order = {slot: place for place, slot in enumerate(nodes)}
    return [layers[slot] for slot in sorted(layers, key=lambda slot: (order.get(slot, len(order)), slot))]
