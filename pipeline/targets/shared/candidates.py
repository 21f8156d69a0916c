"""The same network in the ways that it can be handed to an exporter. Each exporter fails on some of them."""

from collections.abc import Iterator
from typing import Any

from pipeline import recipe
from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.models import description, loading
from pipeline.models.records import ModelFiles
from pipeline.sources.records import ModelSource, Origin
from pipeline.targets.shared import four_axes

# ncnn runs these only as timm writes them. Transformers' Swins have too many axes, and its EfficientNet a huge pool.
_ONLY_TIMMS_FOR_NCNN = ("efficientnet", "swin", "swinv2")


def of(source: ModelSource, fetched: ModelFiles, published: ModelFiles, format: str) -> Iterator[Any]:
    """Yield the likeliest form first. Each is a fresh instance, since exporting and rewriting change a model."""
    for form in _in_either_library(source, fetched, published, format):
        if format == "ncnn":
            four_axes.rewrite(form)
        yield form


def _in_either_library(source: ModelSource, fetched: ModelFiles, published: ModelFiles, format: str) -> Iterator[Any]:
    if loading.is_timm(published):
        yield loading.module(published)
        return
    if format == "onnx" or loading.config(published)["model_type"] not in _ONLY_TIMMS_FOR_NCNN:
        yield loading.module(published)
    if twin := _in_timm(source, fetched, published):
        yield twin


def _in_timm(source: ModelSource, fetched: ModelFiles, published: ModelFiles) -> Any:
    if loading.is_timm(fetched):
        return loading.module(fetched)
    as_timm = recipe.load([], {"configure.format": "timm"}).configure
    try:
        return loading.in_timm(description.describe(Origin(id=source.id), published, as_timm, None), published)
    except InputError as error:  # timm has no such network
        machine_failures.raise_if_one(error)
        return None
