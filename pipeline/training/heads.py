"""Tell a backbone's tensors from its head's, whatever attributes a training script kept them under."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pipeline.training.checkpoint import Tensors


def splits(tensors: Tensors, model: Any) -> Iterator[tuple[Tensors, Tensors]]:
    """Yield each way to read the tensors: the backbone's under names that may be the model's, and all others."""
    children = [name for name, _ in model.named_children()]
    counts = Counter(key[: dot.end()] for key in tensors for dot in re.finditer(r"\.", key))
    for prefix in ("", *(prefix for prefix, count in counts.items() if 2 * count > len(tensors))):
        body = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
        others = {key: t for key, t in tensors.items() if not key.startswith(prefix)}
        yield body, others
        if "features" in children:  # Scripts keep only this part of torchvision's convolutional networks.
            yield {f"features.{key}": t for key, t in body.items()}, others
        if any(key.partition(".")[0].isdecimal() for key in body):  # `nn.Sequential(*model.children())`
            yield _named_by_position(body, model), others


def as_linear(tensors: Tensors, name: str) -> Tensors | None:
    """Return the tensors as those of the layer `name`, or None unless they are one linear layer's weight and bias.

    A matrix without a bias does not count, since margin heads such as ArcFace normalise theirs before they use it.
    """
    renamed = {f"{name}.{key.rpartition('.')[2]}": tensor for key, tensor in tensors.items()}
    is_linear = {key: t.ndim for key, t in renamed.items()} == {f"{name}.weight": 2, f"{name}.bias": 1}
    return renamed if is_linear and len({key.rpartition(".")[0] for key in tensors}) == 1 else None


def _named_by_position(tensors: Tensors, model: Any) -> Tensors:
    """Replace the number that starts a key with the name of the model's child at that position."""
    names = {str(index): name for index, (name, child) in enumerate(model.named_children()) if child.state_dict()}
    parts = {key: key.partition(".") for key in tensors}
    renamed = {names.get(first, first) + dot + rest: tensors[key] for key, (first, dot, rest) in parts.items()}
    return renamed if len(renamed) == len(tensors) else tensors
