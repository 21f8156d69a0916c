"""Reads from a built backbone what its embedding is, for its card."""

from typing import Any

import torch
from torch import nn

from pipeline.models.folders.base import output_of
from pipeline.models.records import Embedding

_AVERAGE, _TOKEN, _ATTENTION = "the average over all positions", "the class token", "attention over all positions"
_TIMM_POOLING = {
    "avg": _AVERAGE,
    "fast": _AVERAGE,
    "token": _TOKEN,
    "map": _ATTENTION,
    "max": "the maximum over all positions",
    "avgmax": "the mean of the average and the maximum over all positions",
    "catavgmax": "the average and the maximum over all positions, joined",
}


def describe(skeleton: Any, input_size: list[int]) -> Embedding:
    """Describe the embedding of a timm or Transformers model that was built on the meta device."""
    size: int | None
    try:
        size = output_of(skeleton(torch.empty(1, *input_size, device="meta"))).shape[1]
    except RuntimeError, NotImplementedError:  # The model's code looks at values, which the meta device lacks.
        size = getattr(skeleton, "num_classes", 0) or getattr(skeleton, "head_hidden_size", None)
    in_timm = hasattr(skeleton, "forward_features")
    return Embedding(
        size=size,
        pooling=_in_timm(skeleton) if in_timm else _in_transformers(skeleton),
        has_intermediates=hasattr(skeleton, "forward_intermediates"),
    )


def _in_timm(model: Any) -> str | None:
    """Return the pooling in words. A model names it itself, or its last pooling layer does."""
    named = [getattr(module, name, None) for module in model.modules() for name in ("pool_type", "global_pool")]
    own = getattr(model, "global_pool", None)
    kind = own if isinstance(own, str) else next((one for one in reversed(named) if isinstance(one, str)), "")
    return _TIMM_POOLING.get(kind.removeprefix("fast") or kind)


def _in_transformers(model: Any) -> str | None:
    """Return the pooling in words, as far as the model's layers show it."""
    pooler = getattr(model, "pooler", None)
    if isinstance(pooler, nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d | nn.AvgPool2d):
        return _AVERAGE
    names = {name.rpartition(".")[2] for name, _ in model.named_parameters()}
    if "probe" in names:
        return _ATTENTION
    if names & {"cls_token", "class_embedding"} and not getattr(model.config, "use_mean_pooling", False):
        return f"{_TOKEN}, through a dense layer" if hasattr(pooler, "dense") else _TOKEN
    return None
