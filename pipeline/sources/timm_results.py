"""Look a tag up in the ImageNet results that timm publishes. This imports no torch."""

import csv
import json
import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.core import resources
from pipeline.core.cache import Cache
from pipeline.models import preprocessing
from pipeline.models.preprocessing import Preprocessing
from pipeline.models.records import Blueprint
from pipeline.recipe.values import Resolution
from pipeline.sources.records import Origin
from pipeline.sources.source import ModelSource, Source

FOLDER = resources.CONFIGS / "timm-results"
_NEIGHBOURS = 6


class Row(NamedTuple):
    """A tag's published accuracy on all of ImageNet-1k validation, in percent, at one input size."""

    tag: str
    side: int
    top1: float
    top5: float
    parameters: float  # in millions
    crop_pct: float
    interpolation: str

    @property
    def architecture(self) -> str:
        """The tag without the name of its weights."""
        return self.tag.partition(".")[0]


class Standing(NamedTuple):
    """A release's published result, and those that it can be compared with."""

    own: Row
    at_other_sizes: tuple[Row, ...]
    relatives: tuple[Row, ...]  # one row for each other tag of its family
    neighbours: tuple[Row, ...]  # the best tag of each architecture that is nearest in size
    url: str  # of the table, at its commit


def is_listed(origin: Origin) -> bool:
    """Return whether a published result can hold for a source, which takes a tag that the recipe does not adapt."""
    return origin.is_tag and not origin.local and origin.id in _rows()


def at_size(origin: Origin, input_size: Sequence[int]) -> Row | None:
    """Return a source's published result at this (channels, height, width), if there is one."""
    rows = _rows()[origin.id] if is_listed(origin) else []
    return next((row for row in rows if list(input_size[1:]) == [row.side] * 2), None)


def of_tag(origin: Origin, resolution: Resolution, cache: Cache) -> Row | None:
    """Return the published result of a model that is only scored. Its size takes timm, so that is cached."""

    def read(work: Path) -> Blueprint:
        from pipeline.models.folders.timm_format import blueprint_of_tag

        return blueprint_of_tag(origin.id, resolution)

    if not is_listed(origin):
        return None
    return at_size(origin, cache.step("size", [origin.id, resolution], Blueprint, read).pretrained_cfg["input_size"])


def steps_of(name: str) -> Preprocessing | None:
    """Guess the resize and the crop of a tag, or of an architecture whose tags agree. The mean and std are neutral."""
    name = name.removeprefix("timm/")
    smallest = (
        min(rows, key=lambda row: row.side) for tag, rows in _rows().items() if name in (tag, rows[0].architecture)
    )
    if len(found := {(row.side, row.crop_pct, row.interpolation) for row in smallest}) != 1:
        return None
    ((side, crop_pct, interpolation),) = found
    settings = {"input_size": (3, side, side), "crop_pct": crop_pct, "interpolation": interpolation}
    return preprocessing.read(settings | {"mean": (0, 0, 0), "std": (1, 1, 1)})


def of(source: Source) -> Row | None:
    """Return the published result that holds for a release, if there is one."""
    if isinstance(source, ModelSource) and source.labels.are_known:
        return at_size(source, source.blueprint.pretrained_cfg["input_size"])
    return None


def standing(source: Source) -> Standing | None:
    """Return a release's published result among those of its family, each at the size nearest to the release's."""
    if not (own := of(source)):
        return None
    family = _family(own.tag)
    relatives = [
        min(rows, key=lambda row: (abs(row.side - own.side), row.side))
        for tag, rows in _rows().items()
        if tag != own.tag and _family(tag) == family
    ]
    # A later row replaces an earlier one, so a result at the same input size beats a better one at another.
    best = {row.architecture: row for row in sorted(relatives, key=lambda row: (row.side == own.side, row.top1))}
    nearest = sorted(best.values(), key=lambda row: (abs(math.log(row.parameters / own.parameters)), row.tag))
    url = "{repository}/blob/{commit}/{path}".format_map(json.loads((FOLDER / "source.json").read_bytes()))
    other_sizes = tuple(row for row in _rows()[own.tag] if row != own)
    return Standing(own, other_sizes, tuple(relatives), tuple(nearest[:_NEIGHBOURS]), url)


def _family(tag: str) -> str:
    """Return the word that a tag starts with, such as "resnet", without a prefix that only marks a port."""
    return re.split(r"[^a-z]", re.sub(r"^(tf|legacy|gluon)_", "", tag))[0]


@cache
def _rows() -> dict[str, list[Row]]:
    """Return the rows of each tag."""
    rows: dict[str, list[Row]] = {}
    with (FOLDER / "results-imagenet.csv").open(encoding="utf-8", newline="") as stream:
        for cells in csv.DictReader(stream):
            columns = ("top1", "top5", "param_count", "crop_pct")
            top1, top5, parameters, crop_pct = (float(cells[column].replace(",", "")) for column in columns)
            row = Row(cells["model"], int(cells["img_size"]), top1, top5, parameters, crop_pct, cells["interpolation"])
            rows.setdefault(row.tag, []).append(row)
    return rows
