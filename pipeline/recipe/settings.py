"""What a recipe can set, and the values that each setting takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, StrictInt, WithJsonSchema, model_validator

from pipeline.core.errors import CheckError, InputError, MachineError
from pipeline.core.limits import MAX_CLASSES, MAX_SIDE
from pipeline.core.records import Record
from pipeline.recipe.values import LABEL_SETS, ExportFormat, Resolution


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _matching(pattern: str, meaning: str, *examples: str) -> tuple[AfterValidator, WithJsonSchema]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {meaning}")
        return value

    shape = {"type": "string", "pattern": f"^({pattern})$", "examples": list(examples)}
    return AfterValidator(check), WithJsonSchema(shape)


def _between(low: int, high: int) -> WithJsonSchema:
    return WithJsonSchema({"type": "integer", "minimum": low, "maximum": high})


def _unquoted(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _limit(value: object) -> object:
    value = _unquoted(value)
    if _lower(value) != "all" and (type(value) is not int or value < 1):
        raise ValueError("must be a whole number from 1 up, or all")
    return _lower(value)


def _formats(value: object) -> object:
    given = [value] if isinstance(value, str) else value or []
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        raise ValueError("must be a list of onnx and ncnn")
    return sorted(set(re.findall(r"[^,;\s]+", " ".join(given).lower())), reverse=True)


def _named(value: object) -> object:
    """Many of ncnn's blobs have a number for a name."""
    return {str(name): item for name, item in value.items()} if isinstance(value, dict) else value


def _repo(value: str) -> str:
    from huggingface_hub.utils import validate_repo_id

    if value.count("/") != 1:
        raise ValueError("must be NS/NAME, or NS/ for a namespace")
    validate_repo_id(value + "name" if value.endswith("/") else value)
    return value


def _text(value: str) -> str:
    if not value or "\0" in value:
        raise ValueError("must be some text")
    return value


def _percent(value: float) -> float:
    if not 1 < value <= 100:  # 0.81 would be a gate that nothing fails
        raise ValueError("must be in percent, above 1 and up to 100")
    return value


_LABEL_SET = _matching("|".join(LABEL_SETS), f"one of {', '.join(LABEL_SETS)}", *LABEL_SETS)
_DEVICE = _matching(r"auto|cpu|cuda(:[0-9]{1,3})?", "auto, cpu, cuda or cuda:N", "auto", "cpu", "cuda")
_LICENSE = _matching(
    r"(?!unknown$)[a-z0-9][a-z0-9.+_-]{0,62}[a-z0-9+]", "the Hub's id of a licence", "mit", "apache-2.0"
)
_TAG = _matching(
    r"(?!main$|HEAD$|[0-9a-f]{40}$|.*\.\.|.*\.(lock)?$)[A-Za-z0-9][A-Za-z0-9._+-]{0,99}", "a tag's name, such as v1.0"
)
_LIMIT = WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]})
_PERCENT = WithJsonSchema({"type": "number", "exclusiveMinimum": 1, "maximum": 100})
_FORMATS = WithJsonSchema(
    {"anyOf": [{"enum": ["onnx", "ncnn"]}, {"type": "array", "items": {"enum": ["onnx", "ncnn"]}}]}
)
_REPO = WithJsonSchema({"type": "string", "pattern": "^[^/ ]+/[^/ ]*$"})

LabelSet = Annotated[str, BeforeValidator(_lower), _LABEL_SET[0], _LABEL_SET[1]]
Text = Annotated[str, AfterValidator(_text)]
Whole = Annotated[StrictInt, BeforeValidator(_unquoted)]  # strict, or `true` would be 1
_Shape = Annotated[list[Annotated[Whole, Field(ge=1)]], Field(min_length=1, max_length=4)]


class Fetch(Record):
    revision: Text | None
    weights: Annotated[Literal["raw", "ema", "best"], BeforeValidator(_lower)] | None
    metric: Text | None


class Configure(Record):
    format: Annotated[Literal["auto", "transformers", "timm"], BeforeValidator(_lower)]
    resolution: Annotated[Resolution, BeforeValidator(_lower)]
    arch: Text | None
    labels: Text | None
    in_chans: Annotated[Whole, Field(ge=1, le=1024), _between(1, 1024)] | None
    num_classes: Annotated[Whole, Field(ge=1, le=MAX_CLASSES), _between(1, MAX_CLASSES)] | None
    input_size: Annotated[Whole, Field(ge=8, le=MAX_SIDE), _between(8, MAX_SIDE)] | None
    crop_pct: Annotated[float, Field(ge=0.25, le=2)] | None
    crop_mode: Annotated[Literal["center", "squash", "border"], BeforeValidator(_lower)] | None
    interpolation: Annotated[Literal["bicubic", "bilinear", "nearest", "lanczos"], BeforeValidator(_lower)] | None
    mean: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)] | None
    std: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)] | None
    input_shapes: Annotated[dict[str, _Shape], BeforeValidator(_named)] | None

    def preprocessing(self) -> dict[str, Any]:
        """What the recipe sets of a `pretrained_cfg`, with `input_size` as (height, width)."""
        given = self.model_dump(include={"crop_pct", "crop_mode", "interpolation", "mean", "std"}, exclude_none=True)
        return given | ({"input_size": [self.input_size] * 2} if self.input_size else {})


class Export(Record):
    formats: Annotated[list[ExportFormat], BeforeValidator(_formats), _FORMATS]
    ncnn_storage: Annotated[Literal["fp32", "fp16"], BeforeValidator(_lower)]
    images: Annotated[Whole, Field(ge=1), WithJsonSchema({"type": "integer", "minimum": 1})]


class Evaluate(Record):
    skip: bool
    dataset: Text
    split: Text | None
    dataset_labels: LabelSet | None
    limit: Annotated[int | Literal["all"], BeforeValidator(_limit), _LIMIT]
    seed: Whole
    precision: Annotated[Literal["auto", "fp32"], BeforeValidator(_lower)]
    min_images: Annotated[Whole, Field(ge=1), WithJsonSchema({"type": "integer", "minimum": 1})]
    expect_top1: Annotated[float, AfterValidator(_percent), _PERCENT] | None

    def is_smoke_test(self, images: int) -> bool:
        return images < self.min_images

    def require_claim(self, images: int, dataset: str) -> None:
        """The gate before a push: a smoke test is no accuracy to publish."""
        if self.is_smoke_test(images):
            raise CheckError(
                f"{images} photos of {dataset} are a smoke test: a pushed release needs "
                f"evaluate.min_images = {self.min_images} to claim an accuracy.",
                "Use a larger --dataset or --limit, a lower --min-images, "
                "push without an accuracy with --skip evaluate, or build locally with --dry-run.",
            )


class Card(Record):
    license: Annotated[str, BeforeValidator(_lower), _LICENSE[0], _LICENSE[1]] | None
    license_name: Text | None
    license_link: Text | None

    @model_validator(mode="after")
    def _other_is_described(self) -> Self:
        if self.license == "other" and not (self.license_name and self.license_link):
            raise ValueError("the licence other needs card.license_name and card.license_link")
        return self


class Publish(Record):
    repo: Annotated[str, AfterValidator(_repo), _REPO] | None
    public: bool | None
    pr: bool
    tag: Annotated[str, _TAG[0], _TAG[1]] | None
    replace: bool
    unnamed: bool
    dry_run: bool

    @property
    def names_its_repo(self) -> bool:
        return bool(self.repo and not self.repo.endswith("/") and not self.unnamed)


class Recipe(Record):
    source: Text | None
    out: Text
    device: Annotated[str, BeforeValidator(_lower), _DEVICE[0], _DEVICE[1]]
    fetch: Fetch
    configure: Configure
    export: Export
    evaluate: Evaluate
    card: Card
    publish: Publish
    _files: dict[str, str] = PrivateAttr(default_factory=dict)  # the recipe that each setting is from

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Names the recipe in an error about a value that only shows to be wrong when it is looked up."""
        try:
            yield
        except InputError as error:
            if key not in self._files or isinstance(error, MachineError):
                raise
            raise InputError(f"In {self._files[key]}, {key}: {error.cause}", error.remedy) from error
