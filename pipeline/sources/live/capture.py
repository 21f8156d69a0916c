"""Saves a module's tensors, and what the module and its transform really compute, into one file.

A cache key cannot hold a user's code, and neither can a release. So the code is run here, once, and the checks compare
the release with these observations.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from pipeline.checks import observed, tracing
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import devices, probes
from pipeline.models.families.structure import NotRepresentableError
from pipeline.sources.live import transforms

WEIGHTS = "weights/"  # the prefix of the module's own tensors


def write(path: Path, module: Any, transform: Any, labels: Sequence[str] | Mapping[Any, Any] | None) -> None:
    """Write the file. The module keeps its device, its precision and its mode."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"the source must be a name, a path or a torch.nn.Module, not {type(module).__name__}")
    if hasattr(module, "merge_and_unload"):
        raise InputError("The module has adapters of peft.", "Release what its `merge_and_unload()` returns.")
    if hasattr(module, "save_pretrained"):
        remedy = "Call `save_pretrained` on it and on its processor with one folder, and release that folder."
        raise InputError(f"{type(module).__name__} is saved best by its own library.", remedy)
    about: dict[str, Any] = {"names": _names(labels), "edge": 256, **_architecture(module)}
    about["softmax"] = _was_trained_through_softmax(module)
    try:
        about["preprocessing"] = settings = transforms.preprocessing(transform)
        about["edge"] = int(settings["input_size"] / settings["crop_pct"])
    except NotRepresentableError as error:
        about["unreadable"] = str(error)
    remedy = "Give a module that maps a batch of images to one tensor, and a transform from a PIL image to its input."
    with explained("The module does not run on what the transform gives", remedy), _in_eval_mode(module):
        tensors = dict(_observations(module, transform, about["edge"]))
    tensors |= {WEIGHTS + key: tensor for key, tensor in module.state_dict().items()}
    copies = {
        key: torch.Tensor.as_subclass(t.detach().to("cpu", copy=True), torch.Tensor).contiguous()
        for key, t in tensors.items()
    }
    save_file(copies, path, {"about": json.dumps(about)})


def _observations(module: Any, transform: Any, edge: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the transform's pixels for each probe image, and the module's outputs for one of them."""
    first_convolution = next((layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    mode = "L" if first_convolution and first_convolution.in_channels == 1 else "RGB"
    for number, image in enumerate(probe.convert(mode) for probe in probes.of_many_shapes(edge)):
        yield observed.pixels_key(number, 0), (pixels := transform(image))
        for variant, other in enumerate(transforms.portable_variants(transform, image), 1):
            if not torch.equal(other, pixels):
                yield observed.pixels_key(number, variant), other
    yield observed.INPUT, (pixels := transform(probes.image(500, 375).convert(mode))[None].float())
    # A compiled module would compile itself anew for each of these inputs, which takes most of a minute.
    with devices.full_precision(), torch.compiler.set_stance("force_eager"):
        yield observed.FP32, tracing.forward(module, pixels)
        exact = None
        with suppress(RuntimeError):  # The module's own code may insist on fp32.
            exact = tracing.forward(module, pixels.double())
    if exact is not None and exact.dtype == torch.float64:
        yield observed.FP64, exact


@contextmanager
def _in_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    before = {part: part.training for part in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for part, training in before.items():
            part.training = training


def _architecture(module: torch.nn.Module) -> dict[str, Any]:
    """Return the name and the pooling of the timm model that the module is or holds, if there is one."""
    for part in module.modules():
        if name := getattr(part, "pretrained_cfg", {}).get("architecture"):
            pooling = getattr(part, "global_pool", None) or getattr(getattr(part, "head", None), "global_pool", None)
            pooling = getattr(pooling, "pool_type", pooling)
            return {"architecture": name, "global_pool": pooling if isinstance(pooling, str) else None}
    return {}


def _was_trained_through_softmax(module: torch.nn.Module) -> bool:
    """Return whether the head still has a gradient that shows a softmax in the loss.

    A softmax ignores a shift of all logits, so its gradient sums to zero over the classes. That of sigmoids does not.
    """
    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    if not layers or (gradient := layers[-1].weight.grad) is None:
        return False
    return bool(gradient.double().sum(0).norm() < 0.02 * gradient.double().norm())  # This allows for half precision.


def _names(labels: Sequence[str] | Mapping[Any, Any] | None) -> list[str]:
    """Return the names in the order of the outputs, from a list, an `id2label` or a `class_to_idx`."""
    if not isinstance(labels, Mapping):
        if isinstance(labels, set | frozenset):
            raise InputError("The labels are a set, which has no order.", "Give a list in the order of the outputs.")
        return [] if labels is None else list(map(str, labels))
    inverted = all(isinstance(index, int) for index in labels.values()) and not all(
        isinstance(key, int) for key in labels
    )
    by_index = (
        {str(index): name for name, index in labels.items()} if inverted else {str(k): v for k, v in labels.items()}
    )
    if by_index.keys() != set(map(str, range(len(labels)))):
        raise InputError(
            f"The labels are not numbered from 0 to {len(labels) - 1}.", "Give a list of the names instead."
        )
    return [str(by_index[str(index)]) for index in range(len(labels))]
