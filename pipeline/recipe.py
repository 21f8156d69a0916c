"""Settings: `configs/default.yaml`, overridden by recipes, overridden by flags."""

import difflib
import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, ValidationError

from pipeline import resources
from pipeline.errors import CheckError, InputError
from pipeline.records import LABEL_SETS, Record

MAX_BYTES = 64 * 1024
SUFFIXES = (".yaml", ".yml")


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _device(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", value):
        raise ValueError("must be auto, cpu, cuda or cuda:N")
    return value


def _unquoted(value: object) -> object:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _limit(value: object) -> object:
    value = _unquoted(value)
    if _lower(value) != "all" and (type(value) is not int or value < 1):
        raise ValueError("must be a whole number from 1 up, or all")
    return _lower(value)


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


def _label_set(value: str) -> str:
    if value.lower() not in LABEL_SETS:
        raise ValueError(f"must be one of {', '.join(LABEL_SETS)}")
    return value.lower()


LabelSet = Annotated[str, AfterValidator(_label_set)]
Text = Annotated[str, AfterValidator(_text)]
Whole = Annotated[StrictInt, BeforeValidator(_unquoted)]  # strict, or `true` would be 1


class Fetch(Record):
    revision: Text | None


class Configure(Record):
    format: Annotated[Literal["auto", "transformers"], BeforeValidator(_lower)]


class Evaluate(Record):
    skip: bool
    dataset: Text
    split: Text | None
    dataset_labels: LabelSet | None
    limit: Annotated[int | Literal["all"], BeforeValidator(_limit)]
    seed: Whole
    precision: Annotated[Literal["auto", "fp32"], BeforeValidator(_lower)]
    min_images: Annotated[Whole, Field(ge=1)]
    expect_top1: Annotated[float, AfterValidator(_percent)] | None

    def is_smoke_test(self, images: int) -> bool:
        return images < self.min_images

    def require_claim(self, images: int, dataset: str) -> None:
        """The gate before a push: a smoke test is no accuracy to publish."""
        if self.is_smoke_test(images):
            raise CheckError(
                f"{images} photos of {dataset} are a smoke test: a pushed release needs "
                f"evaluate.min_images = {self.min_images} to claim an accuracy.",
                "Use a larger --dataset or --limit, lower evaluate.min_images in a recipe, "
                "push without an accuracy with --skip evaluate, or build locally with --dry-run.",
            )


class Publish(Record):
    repo: Annotated[str, AfterValidator(_repo)] | None
    public: bool
    dry_run: bool


class Recipe(Record):
    source: Text | None
    out: Text
    device: Annotated[str, BeforeValidator(_lower), AfterValidator(_device)]
    fetch: Fetch
    configure: Configure
    evaluate: Evaluate
    publish: Publish


_SECTIONS = [name for name, field in Recipe.model_fields.items() if hasattr(field.annotation, "model_fields")]


def load(files: Sequence[Path], flags: Mapping[str, object]) -> Recipe:
    """Layer `files` and then `flags` (dotted keys; None is "not given") over the defaults."""
    settings = _read(resources.CONFIGS / "default.yaml")
    layers = [(str(file), _read(file)) for file in files]
    layers.append(("the options", {key: value for key, value in flags.items() if value is not None}))
    for origin, layer in layers:
        if unknown := [key for key in layer if key not in settings]:
            raise _unknown_key(origin, unknown[0], list(settings))
        settings |= layer
        # Validated layer by layer, so that an error names the file that caused it.
        recipe = _validate(origin, settings)
    return recipe


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            # Merge keys can expand exponentially, and no two sections have a key to share.
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                raise yaml.MarkedYAMLError(problem="a key must be a plain name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(file: Path) -> dict[str, object]:
    """A recipe's settings under dotted keys."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the recipe {file}: {error.strerror}.", "Check its path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 1024} KB, too large for a recipe.", "Check its path.")
    try:
        document = yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{file} is not valid YAML: {error}", "Correct it, and save it as UTF-8.") from error
    if not isinstance(document, dict | None):
        raise InputError(f"{file} does not hold settings.", "Write them as `key: value`, with a section per stage.")

    settings: dict[str, object] = {}
    for name, value in (document or {}).items():
        if name not in _SECTIONS:
            entries = {str(name): value}
        elif isinstance(value, dict | None):
            entries = {f"{name}.{key}": setting for key, setting in (value or {}).items()}
        else:
            raise InputError(f"In {file}, {name} is not a section.", "Indent its `key: value` lines below it.")
        if repeated := entries.keys() & settings.keys():
            raise InputError(f"In {file}, {min(repeated)} is set twice.", "Keep one.")
        settings |= entries
    return settings


def _unknown_key(origin: str, key: str, known: list[str]) -> InputError:
    misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2].lower()]
    nearest = misplaced or difflib.get_close_matches(key.lower(), known + _SECTIONS, n=1)
    remedy = f"Did you mean {nearest[0]}?" if nearest else f"The settings are: {', '.join(known)}."
    return InputError(f"In {origin}, {key} is not a setting.", remedy)


def _validate(origin: str, settings: Mapping[str, object]) -> Recipe:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(
            f"In {origin}, {key} cannot be {reprlib.repr(first['input'])}.", f"Correct it: {problem}."
        ) from None
