"""The records that describe a model without loading it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.recipe.values import Resolution

Format = Literal["transformers", "timm"]


class ModelFiles(Record):
    """A model on disk: a folder in Transformers' or timm's format, or weights for a name in timm's registry."""

    folder: Path
    files: dict[str, File]
    label_set: str | None = None  # where it is known from outside the folder
    timm_name: str | None = None
    resolution: Resolution = "train"  # which of timm's two to use

    @classmethod
    def of_tag(cls, name: str, resolution: Resolution = "train") -> Self:
        """Without its weights."""
        return cls(folder=Path(), files={}, timm_name=name, resolution=resolution)


class Blueprint(Record):
    """All that timm needs to build a model, and its preprocessing."""

    architecture: str
    model_args: dict[str, Any] = Field(default_factory=dict)
    pretrained_cfg: dict[str, Any]


class FormatChoice(Record):
    format: Format
    reason: str
    family: str | None = None  # whose key rules the release needs


class Preprocessing(Record):
    channels: int
    mode: str  # timm's `crop_mode`
    resize: tuple[int, int]  # sizes are (height, width)
    crop: tuple[int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Configured(Record):
    config: File
    processor: File
    architecture: dict[str, Any]  # the family's part of the config
    title: str
    papers: tuple[str, ...]  # on arXiv
    limits: tuple[str, ...]
    preprocessing: Preprocessing
    at_test_resolution: Preprocessing | None  # where timm has another one for testing
    parameters: int
    multiply_adds: int | None  # None where the model does not run without weights
