"""The same network in the ways that it can be handed to an exporter. Each exporter fails on some of them."""

from collections.abc import Iterator
from typing import Any

from pipeline import machine_failures, recipe
from pipeline.errors import InputError
from pipeline.exporting import four_axes
from pipeline.records import Model, Origin, Source
from pipeline.sources import description, loading

# ncnn runs these only as timm writes them. Transformers' Swins have too many axes, and its EfficientNet a huge pool.
_ONLY_TIMMS_FOR_NCNN = ("efficientnet", "swin", "swinv2")


def of(source: Source, fetched: Model, published: Model, format: str) -> Iterator[Any]:
    """Yield the likeliest form first. Each is a fresh instance, since exporting and rewriting change a model."""
    for form in _in_either_library(source, fetched, published, format):
        if format == "ncnn":
            four_axes.rewrite(form)
        yield form


def _in_either_library(source: Source, fetched: Model, published: Model, format: str) -> Iterator[Any]:
    if loading.is_timm(published):
        yield loading.module(published)
        return
    if format == "onnx" or loading.config(published)["model_type"] not in _ONLY_TIMMS_FOR_NCNN:
        yield loading.module(published)
    if twin := _in_timm(source, fetched, published):
        yield twin


def _in_timm(source: Source, fetched: Model, published: Model) -> Any:
    if loading.is_timm(fetched):
        return loading.module(fetched)
    as_timm = recipe.load([], {"configure.format": "timm"}).configure
    try:
        return loading.in_timm(description.describe(Origin(id=source.id), published, as_timm, None), published)
    except InputError as error:  # timm has no such network
        machine_failures.raise_if_one(error)
        return None
