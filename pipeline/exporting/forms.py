"""The same network in the ways that it can be handed to an exporter. Each exporter fails on some of them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pipeline import recipe
from pipeline.errors import InputError
from pipeline.exporting import four_axes
from pipeline.records import Model, Origin, Source
from pipeline.sources import description, loading


def of(source: Source, fetched: Model, published: Model, format: str) -> Iterator[Any]:
    """The likeliest first. Each is a fresh instance, since tracing and rewriting change a model."""
    is_timm = loading.is_timm(published)
    has_windows = not is_timm and loading.config(published)["model_type"] in ("swin", "swinv2")
    if format == "onnx" or not (is_timm or has_windows):
        yield loading.module(published)
    if (format == "ncnn" or not is_timm) and (twin := _in_timm(source, fetched, published)):
        if format == "ncnn":
            four_axes.rewrite(twin)
        yield twin


def _in_timm(source: Source, fetched: Model, published: Model) -> Any:
    for model in filter(loading.is_timm, (published, fetched)):
        return loading.module(model)
    with suppress(InputError):  # timm has no such network
        as_timm = recipe.load([], {"configure.format": "timm"}).configure
        return loading.in_timm(description.describe(Origin(id=source.id), published, as_timm, None), published)
    return None
