"""Choose and build the fastest forward pass that gives the published model's logits.

The choice follows from counts and never from a clock, so that the same inputs on one machine give the same bytes.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch

from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.evaluation.classifier import Classifier
from pipeline.evaluation.inference import machine, swin, traced, tuning, winograd
from pipeline.evaluation.inference.layers import Layer
from pipeline.models.folders.base import output_of

# These are relative to the largest logit. Below fp32 they only catch a broken engine, and `rechecks` does the rest.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 0.1, torch.float16: 0.1, torch.int8: 1.0}
PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16", torch.int8: "int8"}

# With fewer multiplications for each value that it computes, a CPU waits for memory, and fewer bits gain nothing.
_PRODUCTS_PER_VALUE_FOR_ROUNDING = 150
_LINEAR_SHARE_FOR_INT8 = 0.8  # Convolutions stay in fp32, since they would need calibrating.
_SHARE_FOR_WINOGRAD = 0.35  # With less, ONNX Runtime's other layers outweigh the saving.
_PHOTOS_PER_CORE_FOR_TRACING = 150  # Fewer do not repay the trace.
_LARGEST_TRACED_BYTES = 1_500_000_000  # An ONNX graph in memory is limited to 2 GB.
_MEMORY_PER_TRACED_BYTE = 12  # Tracing holds about six copies of the weights, and may take half of the memory.

type Builder = Callable[[Classifier, torch.device, torch.dtype], Layer | None]


@dataclass(frozen=True)
class Engine:
    """An engine is one way to compute a model's logits, with a forward function for each device."""

    name: str
    precision: str
    forwards: dict[torch.device, Layer]


class Cheaper(NamedTuple):
    """A less precise engine for a first pass. It is built only on demand, and `build` returns None if it fails."""

    precision: str
    build: Callable[[], Engine | None]


def build(
    model: Classifier,
    devices: Sequence[torch.device],
    half: torch.dtype | None,
    *,
    may_round: bool = True,
    photos: int = 0,
    cores: int = 1,
) -> tuple[Engine, Cheaper | None]:
    """Return an engine in fp32 for this many photos and, with `may_round`, a cheaper one if the model gains by that.

    `half` is the half precision that the devices have. The candidate is chosen in fp32, since only that is precise
    enough to show that it equals the published model. If none does, the published model itself is used.
    """
    on_cpu, observed = devices[0].type == "cpu", model.observed
    if on_cpu and observed.products.total() < _PRODUCTS_PER_VALUE_FOR_ROUNDING * observed.activations:
        may_round = False
    dtype, candidates = half if may_round else None, CANDIDATES
    cheaper: tuple[str, Builder] | None = None  # set if it is another engine than the exact one
    if on_cpu and not dtype and photos >= _PHOTOS_PER_CORE_FOR_TRACING * cores and _suits_tracing(model):
        trace = partial(_traced, threads=machine.threads_of_a_shared_pool(cores))
        linear = (call.owner for call in observed.calls if call.function == "linear")
        if may_round and observed.share_of_products(linear) >= _LINEAR_SHARE_FOR_INT8:
            dtype, cheaper = torch.int8, ("traced", trace)  # For linear layers in fp32, PyTorch is as fast.
        elif not _is_faster_in_pytorch(model):
            candidates = {"traced": trace} | CANDIDATES

    checked = (_checked_engine(*candidate, model, devices, torch.float32) for candidate in candidates.items())
    if not (exact := next(filter(None, checked), None)):
        return Engine("published", "fp32", {device: _published(model, device) for device in devices}), None
    if not dtype:
        return exact, None
    name, builder = cheaper or (exact.name, candidates[exact.name])
    return exact, Cheaper(PRECISIONS[dtype], partial(_checked_engine, name, builder, model, devices, dtype))


def _is_faster_in_pytorch(model: Classifier) -> bool:
    """Return whether hubship's own layers save this model more than ONNX Runtime would."""
    in_winograd = (name for name, layer in model.module.named_modules() if winograd.suits(layer))
    return bool(model.swin_weights) or model.observed.share_of_products(in_winograd) >= _SHARE_FOR_WINOGRAD


def _suits_tracing(model: Classifier) -> bool:
    """Return whether ONNX Runtime is installed, and one trace of the model fits in memory and holds for every photo."""
    size = sum(weight.nbytes for weight in model.module.parameters())
    fits = size <= min(_LARGEST_TRACED_BYTES, machine.memory() // _MEMORY_PER_TRACED_BYTE)
    return fits and not model.observed.reads_values and all(map(find_spec, ("onnx", "onnxruntime")))


def _checked_engine(
    name: str, builder: Builder, model: Classifier, devices: Sequence[torch.device], dtype: torch.dtype
) -> Engine | None:
    """Return the builder's engine, or None if it does not apply, fails, or gives other logits on the probe batch."""
    try:
        forwards = {device: forward for device in devices if (forward := builder(model, device, dtype))}
        logits = [forward(model.probe.to(device)).cpu() for device, forward in forwards.items()]
        # Copying the logits has waited for each GPU, so other CUDA streams can now read the weights.
        errors = [(actual - model.probe_logits).abs().max() for actual in logits]
    except Exception as error:  # Any model or torch version may fail here; the published model is the fallback.
        machine_failures.raise_if_machine_failure(error)
        log.debug("  the %s forward pass does not run: %r", name, error)
        return None
    allowed = TOLERANCES[dtype] * model.probe_logits.abs().max()
    return Engine(name, PRECISIONS[dtype], forwards) if forwards and all(error <= allowed for error in errors) else None


def _published(model: Classifier, device: torch.device) -> Layer:
    """Return the published model's own forward pass, unchanged."""
    module = model.module if device.type == "cpu" else copy.deepcopy(model.module).to(device)
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # Other CUDA streams will read the weights.
    return lambda x: output_of(module(x))


def _traced(model: Classifier, device: torch.device, dtype: torch.dtype, threads: int) -> Layer:
    """Return the model in ONNX Runtime. It is traced on an input that is not the probe, which then tests the trace."""
    return traced.build(model.module, torch.zeros_like(model.probe[:1]), threads, int8=dtype == torch.int8)


def _swin(model: Classifier, device: torch.device, dtype: torch.dtype) -> Layer | None:
    """Return hubship's optimised Swin forward pass, or None if it does not apply to the model."""
    return swin.build(model.swin_weights, model.probe.shape[-1], device, dtype) if model.swin_weights else None


def _tuned(model: Classifier, device: torch.device, dtype: torch.dtype) -> Layer:
    """Return the model's own forward pass, with its layers joined."""
    return tuning.build(model.module, model.observed, device, dtype)


# These run in any precision and on any device. The fastest comes first.
CANDIDATES: dict[str, Builder] = {"swin": _swin, "tuned": _tuned}
