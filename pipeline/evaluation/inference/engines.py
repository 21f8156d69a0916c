"""The ways to compute a model's logits, the quickest first. One is used only if it gives the published model's."""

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

# As shares of the largest logit. In half precision this only rules out a broken engine; `audit` does the rest.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 0.1, torch.float16: 0.1}
PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(frozen=True)
class Engine:
    name: str
    precision: str
    forwards: dict[torch.device, Layer]


def build(model: Classifier, places: Sequence[torch.device], half: torch.dtype | None) -> tuple[Engine, Engine | None]:
    """One in fp32, and the same in `half` if that works. Only fp32 can show that an engine is the published model."""
    exact = next(filter(None, (_if_it_agrees(name, model, places, torch.float32) for name in CANDIDATES)), None)
    quick = _if_it_agrees(exact.name, model, places, half) if exact and half else None
    exact = exact or Engine("published", "fp32", {place: _published(model, place) for place in places})
    for place in places:
        if place.type == "cuda":
            torch.cuda.synchronize(place)  # lanes read the weights from other streams
    return exact, quick


def _if_it_agrees(name: str, model: Classifier, places: Sequence[torch.device], dtype: torch.dtype) -> Engine | None:
    try:
        forwards = {place: forward for place in places if (forward := CANDIDATES[name](model, place, dtype))}
        errors = [(run(model.probe.to(on)).cpu() - model.probe_logits).abs().max() for on, run in forwards.items()]
    except Exception as error:  # any model may come here, and any version of torch; the published one remains
        machine_failures.raise_if_machine_failure(error)
        log.debug("  the %s forward pass does not run: %r", name, error)
        return None
    allowed = TOLERANCES[dtype] * model.probe_logits.abs().max()
    return Engine(name, PRECISIONS[dtype], forwards) if forwards and all(error <= allowed for error in errors) else None


def _published(model: Classifier, place: torch.device) -> Layer:
    module = model.module if place.type == "cpu" else copy.deepcopy(model.module).to(place)
    return lambda x: output_of(module(x))


def _swin(model: Classifier, place: torch.device, dtype: torch.dtype) -> Layer | None:
    return swin.build(model.swin_weights, model.probe.shape[-1], place, dtype) if model.swin_weights else None


def _tuned(model: Classifier, place: torch.device, dtype: torch.dtype) -> Layer:
    """The model's own code, with quicker linear layers, and in `dtype` between its first and last layer."""
    module = copy.deepcopy(model.module).to(place)
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        own = torch.float32 if layer in (layers[0], layers[-1]) else dtype  # rounding costs most in these two
        layer.to(own, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if type(layer) is nn.Linear:
            layer.forward = linear(layer.weight, layer.bias, place, own)  # type: ignore[method-assign,assignment]
        if own != dtype:
            layer.forward = _in_fp32(layer.forward, place, dtype if layer is layers[0] else own)  # type: ignore[method-assign,assignment]

    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(place.type, dtype, enabled=dtype != torch.float32):
            return output_of(module(x))

    return forward


def _in_fp32(layer: Layer, place: torch.device, then: torch.dtype) -> Layer:
    def forward(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(place.type, enabled=False):
            return layer(x.float()).to(then)

    return forward


CANDIDATES: dict[str, Callable[[Classifier, torch.device, torch.dtype], Layer | None]] = {
    "swin": _swin,
    "tuned": _tuned,
}
