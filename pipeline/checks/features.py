"""Both models compute the same features, stage by stage, and the same logits.

In fp32 a wrong epsilon hides within a few times the rounding noise. In fp64 the noise is nine orders of
magnitude lower and the fault is not, so fp64 proves the computation, and fp32 what consumers get.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.func import functional_call

from pipeline.checks.subject import Finding, Subject
from pipeline.models import pretrained, probes

FP64_TOLERANCE = 1e-10  # of a stage's largest feature
FP32_NOISE_FACTOR = 10  # times the source's own rounding error, which is measured

Features = dict[str, torch.Tensor]


def check(subject: Subject) -> Finding:
    transform = subject.source_transform()
    pixels = probes.batch(transform)
    places = subject.family.probes(subject.source)
    published = pretrained.model(subject.folder, torch.device("cpu"))

    source_at = partial(_features, subject.source, {place.name: place.source for place in places})
    published_at = partial(_features, published, {place.name: place.target for place in places})
    single, double = pixels.to(subject.device), pixels.to(subject.device, torch.float64)
    source32, published32 = source_at(single), published_at(single)
    source64, published64 = source_at(double), published_at(double)

    logit_diff = _distance(source32["logits"], published32["logits"])
    for stage, exact in source64.items():
        scale = exact.abs().max().item()
        noise = max(_distance(exact, source32[stage]), scale * torch.finfo(torch.float32).eps)
        for precision, diff, limit in (
            ("fp64", _distance(exact, published64[stage]), FP64_TOLERANCE * scale),
            ("fp32", _distance(source32[stage], published32[stage]), FP32_NOISE_FACTOR * noise),
        ):
            if not diff <= limit:  # also true of NaN
                detail = f"first divergence at {stage}: {diff:.1e} in {precision}, where {limit:.1e} is allowed"
                return Finding(False, detail, logit_diff)
    if published.dtype != torch.float32:
        return Finding(False, f"the model loads as {published.dtype}, and was compared as torch.float32", logit_diff)
    return Finding(
        True,
        f"{len(places)} feature maps and the logits agree; logits differ by at most {logit_diff:.1e} in fp32 "
        f"(timm's own rounding error is {_distance(source64['logits'], source32['logits']):.1e}) "
        f"and {_distance(source64['logits'], published64['logits']):.1e} in fp64",
        logit_diff,
    )


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return (a - b).abs().max().item() if a.shape == b.shape else float("inf")


def _features(model: Any, modules: dict[str, str], pixels: torch.Tensor) -> Features:
    """The named modules' outputs and the logits, computed in the type and on the device of `pixels`."""
    found: Features = {}

    def keep(stage: str) -> Callable[..., None]:
        def hook(module: Any, args: Any, output: Any) -> None:
            found[stage] = (output[0] if isinstance(output, tuple) else output).flatten(1).cpu()

        return hook

    # A passing copy of the weights: the model stays as it is, and only one fp64 copy exists at a time.
    weights = {
        name: tensor.to(pixels) if tensor.is_floating_point() else tensor.to(pixels.device)
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
    }
    hooks = [model.get_submodule(module).register_forward_hook(keep(stage)) for stage, module in modules.items()]
    try:
        output = functional_call(model, weights, (pixels,))
    finally:
        for hook in hooks:
            hook.remove()
    return found | {"logits": getattr(output, "logits", output).cpu()}
