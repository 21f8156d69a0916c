"""Build the fastest forward pass that gives the published model's logits."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.evaluation.classifier import Classifier
from pipeline.evaluation.inference import swin
from pipeline.evaluation.inference.layers import Layer, linear
from pipeline.models.folders.base import output_of

# These are relative to the largest logit. In half precision they only catch a broken engine; `rechecks` does the rest.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 0.1, torch.float16: 0.1}
PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(frozen=True)
class Engine:
    """An engine is one way to compute a model's logits, with a forward function for each device."""

    name: str
    precision: str
    forwards: dict[torch.device, Layer]


def build(model: Classifier, devices: Sequence[torch.device], half: torch.dtype | None) -> tuple[Engine, Engine | None]:
    """Return an engine in fp32, and the same engine in `half` if that works.

    The candidate is chosen in fp32, since only that is precise enough to show that it equals the published model. If
    none does, the published model itself is used, and only in fp32.
    """
    exact = next(filter(None, (_checked_engine(name, model, devices, torch.float32) for name in CANDIDATES)), None)
    quick = _checked_engine(exact.name, model, devices, half) if exact and half else None
    exact = exact or Engine("published", "fp32", {device: _published(model, device) for device in devices})
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # Other CUDA streams will read the weights.
    return exact, quick


def _checked_engine(name: str, model: Classifier, devices: Sequence[torch.device], dtype: torch.dtype) -> Engine | None:
    """Return the named engine, or None if it does not apply, fails, or gives other logits on the probe batch."""
    try:
        forwards = {device: forward for device in devices if (forward := CANDIDATES[name](model, device, dtype))}
        logits = [forward(model.probe.to(device)).cpu() for device, forward in forwards.items()]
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
    return lambda x: output_of(module(x))


def _swin(model: Classifier, device: torch.device, dtype: torch.dtype) -> Layer | None:
    """Return hubship's optimised Swin forward pass, or None if it does not apply to the model."""
    return swin.build(model.swin_weights, model.probe.shape[-1], device, dtype) if model.swin_weights else None


def _tuned(model: Classifier, device: torch.device, dtype: torch.dtype) -> Layer:
    """Return the model's own forward pass with faster linear layers, in `dtype` between its first and last layer."""
    module = copy.deepcopy(model.module).to(device)
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        # Rounding costs the most accuracy in the first and the last layer.
        layer_dtype = torch.float32 if layer in (layers[0], layers[-1]) else dtype
        layer.to(layer_dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if type(layer) is nn.Linear:
            layer.forward = linear(layer.weight, layer.bias, device, layer_dtype)  # type: ignore[method-assign,assignment]
        if layer_dtype != dtype:
            layer.forward = _in_fp32(layer.forward, device, dtype if layer is layers[0] else layer_dtype)  # type: ignore[method-assign,assignment]

    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return output_of(module(x))

    return forward


def _in_fp32(layer: Layer, device: torch.device, output_dtype: torch.dtype) -> Layer:
    """Wrap a layer so that it computes in fp32 even under autocast."""

    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, enabled=False):
            return layer(x.float()).to(output_dtype)

    return forward


# The fastest comes first.
CANDIDATES: dict[str, Callable[[Classifier, torch.device, torch.dtype], Layer | None]] = {
    "swin": _swin,
    "tuned": _tuned,
}
