"""Read a Keras file in any of its five layouts as one list of layers.

The layouts are Keras 2's weights, the whole model in HDF5 from Keras 2 or from Keras 3, `.weights.h5` and `.keras`.
"""

import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core import extras, limits
from pipeline.core.errors import InputError
from pipeline.formats.keras import config
from pipeline.formats.keras.config import Node

MAX_CONFIG_BYTES = 50_000_000

BATCH_NORM = ("gamma", "beta", "moving_mean", "moving_variance")
# Keras 3 numbers a layer's tensors and does not name them. These are their roles in order, by the layer's class.
_ROLES = {
    r"conv[123]d(transpose)?|depthwiseconv[12]d|dense": ("kernel", "bias"),
    r"separableconv[12]d": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"batchnormalization": BATCH_NORM,
}
# What reading a damaged file can raise.
_DAMAGE_ERRORS = (
    OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class Layer(NamedTuple):
    """A layer holds its weights as HDF5 datasets, which can be read while the file is open."""

    name: str
    type: str | None  # the class, if the file records it
    weights: dict[str, Any]  # by role, such as "kernel"; a dataset is read only when it is indexed
    scope: str = ""  # the model that it is nested in
    node: Node | None = None  # its entry in the graph, if the file has one


class KerasFile(NamedTuple):
    """This is the content of an open Keras file, in the same form for every layout."""

    layout: str
    version: str | None
    layers: list[Layer]
    graph: list[Node]  # empty in a file of weights only
    others: list[str]  # the names of tensors that belong to no layer, such as the optimizer's
    ordered: bool  # whether `layers` is in the model's order; if not, only the layers of each type are

    def left_out(self, layers: list[Layer]) -> list[str]:
        """Return notes that say that `layers`, and the tensors that belong to no layer, were not used."""
        notes = []
        if names := [layer.name for layer in layers]:
            tensors = sum(len(layer.weights) for layer in layers)
            shown = ", ".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])
            notes.append(f"Not used: the {tensors} tensors of {len(names)} other layers ({shown}).")
        if self.others:
            notes.append(f"Not used: {len(self.others)} tensors of no layer, such as {self.others[0]}.")
        return notes


@contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    """Open a Keras file for the length of a `with` block, and raise `InputError` if it is damaged.

    Tensors are read on demand, so errors from within the block are reported as damage too.
    """
    extras.require("A Keras file", "h5py", extra="keras")
    limit = limits.max_unpacked_bytes(path.stat().st_size)
    with ExitStack() as stack:
        try:
            yield _read(path, limit, stack)
        except _DAMAGE_ERRORS as error:
            if isinstance(error, OSError) and error.errno:  # a system error: h5py reports damage without an errno
                raise
            raise InputError(
                f"Cannot read {path} as a Keras file: {str(error)[:300]}.",
                "Check that it is complete, and that Keras' `save` or `save_weights` wrote it.",
            ) from error


def _read(path: Path, limit: int, stack: ExitStack) -> KerasFile:
    """Open the file on `stack` and list its layers. Refuse tensors that are in other files or exceed `limit` bytes."""
    import h5py

    with path.open("rb") as stream:
        zipped = stream.read(2) == b"PK"
    source, model, version = _unzip(path, limit, stack) if zipped else (path, None, None)
    root = stack.enter_context(h5py.File(source, "r"))
    items: dict[str, Any] = {"": root}
    root.visititems(items.__setitem__)  # this does not follow links to other files
    datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    if outside := [name for name, item in datasets.items() if item.external or item.is_virtual]:
        raise ValueError(f"{outside[0]} is stored in another file")
    if sum(item.nbytes for item in datasets.values()) > limit:
        raise ValueError(limits.TOO_DENSE)

    model = model or json.loads(root.attrs.get("model_config", "null"))
    graph = list(config.nodes(model)) if model else []
    version = version or (_text(root.attrs["keras_version"]) if "keras_version" in root.attrs else None)
    top = "model_weights" if "model_weights" in items else ""
    if legacy := any(name.startswith("layer_names") for name in items[top].attrs):
        layers = list(_named_layers(items, top, {node.name: node for node in graph}))
        layout = f"Keras {(version or '2')[0]} {'model' if model else 'weights'}"
    else:
        layers, layout = _numbered_layers(items, graph), ".keras" if zipped else ".weights.h5"
    if not (used := {item.name for layer in layers for item in layer.weights.values()}):
        raise ValueError("it holds no layer with weights")
    others = [name for name, item in datasets.items() if item.name not in used]
    return KerasFile(layout, version, layers, graph, others, ordered=legacy or bool(graph))


def _unzip(path: Path, limit: int, stack: ExitStack) -> tuple[Any, Any, str | None]:
    """Return a `.keras` archive's weights as an open file, the model's config, and the version of Keras.

    The weights are copied to a temporary file, since HDF5 needs to seek and a zip member is only read in order.
    """
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if sizes.pop("model.weights.h5", 0) > limit or max(sizes.values(), default=0) > MAX_CONFIG_BYTES:
            raise ValueError(limits.TOO_DENSE)
        weights = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with archive.open("model.weights.h5") as member:
            shutil.copyfileobj(member, weights)
        metadata = json.loads(archive.read("metadata.json")) if "metadata.json" in sizes else {}
        return weights, json.loads(archive.read("config.json")), metadata.get("keras_version")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _string_list(group: Any, name: str) -> list[str]:
    """Return the strings in an attribute. Keras 2 splits a list that is too long into `name0`, `name1` and so on."""
    parts = [name] if name in group.attrs else takewhile(group.attrs.__contains__, (f"{name}{n}" for n in count()))
    return [_text(item) for part in parts for item in group.attrs[part]]


def _named_layers(items: dict[str, Any], top: str, graph: dict[str, Node]) -> Iterator[Layer]:
    """Yield the layers of a file in the layout of Keras 2, whose attributes list the names of layers and weights."""
    for name in _string_list(items[top], "layer_names"):
        group_path = f"{top}/{name}".lstrip("/")
        owners: dict[str, dict[str, Any]] = {}
        for weight in _string_list(items[group_path], "weight_names"):
            owner, _, role = weight.rpartition("/")
            owners.setdefault(owner, {})[role.partition(":")[0]] = items[f"{group_path}/{weight}"]
        # A weight's prefix need not be its layer's name. Several prefixes mean that this layer is a nested model.
        if len(owners) <= 1:
            node = graph.get(name)
            yield Layer(name, node.type if node else None, next(iter(owners.values()), {}), "", node)
            continue
        for owner, weights in owners.items():
            inner = f"{name}/{owner.removeprefix(f'{name}/')}"
            node = graph.get(inner)
            yield Layer(inner, node.type if node else None, weights, name, node)


def _numbered_layers(items: dict[str, Any], graph: list[Node]) -> list[Layer]:
    """Return the layers of a `.keras` or `.weights.h5` file, in the graph's order if there is a graph.

    Keras 3 names each group after the layer's class, and numbers the layers of a class in the model's order.
    """
    nodes = {node.slot: node for node in graph}
    layers = {}
    for group_path, group in items.items():
        *path, last = group_path.split("/")
        if last != "vars" or not path or re.match("optimizer|_?compile|metrics|_metrics", path[0]):
            continue
        path = [part for part in path if part != "layers"]
        numbered = (re.fullmatch(r"(.*?)(?:_([0-9]+))?", part, re.DOTALL) for part in path)
        slot = tuple((part[1].replace("_", ""), int(part[2] or 0)) for part in numbered if part)
        node, kind = nodes.get(slot), slot[-1][0]
        tensors = [items[f"{group_path}/{n}"] for n in sorted(group, key=lambda n: (len(n), n))]
        roles = next((list(roles) for pattern, roles in _ROLES.items() if re.fullmatch(pattern, kind)), [])
        if kind == "batchnormalization":
            # Only the graph says whether gamma or beta is left out. If the count is still wrong, the roles are unknown.
            absent = [role for role, key in (("gamma", "scale"), ("beta", "center")) if node and not node.settings[key]]
            roles = [role for role in roles if role not in absent]
            roles = roles if len(roles) == len(tensors) else []
        # Tensors whose roles are unknown are named by their numbers.
        weights = dict(zip(roles if len(roles) >= len(tensors) else map(str, count()), tensors, strict=False))
        scope = "/".join(path[:-1])
        name = node.name if node else "/".join(filter(None, [scope, _text(group.attrs.get("name", path[-1]))]))
        layers[slot] = Layer(name, node.type if node else re.sub("_[0-9]+$", "", path[-1]), weights, scope, node)
    order = {slot: index for index, slot in enumerate(nodes)}
    return [layers[slot] for slot in sorted(layers, key=lambda slot: (order.get(slot, len(order)), slot))]
