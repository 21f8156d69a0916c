"""The types of the settings' values, each with its check and its shape in the JSON Schema."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, WithJsonSchema

from pipeline.core import limits, registry

LABEL_SETS = tuple(f"imagenet-{size}" for size in ("1k", "12k", "21k-goog", "21k-miil", "22k", "22k-ms"))
NO_LABELS = "none"  # As the value of --labels, it asks for placeholders.
# What `--labels` stands for: a label set or `NO_LABELS`, the class names, or each way to read a file that has several.
type GivenLabels = str | list[str] | dict[str, list[str]] | None
PREPROCESSING = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")  # keys of `configure`
TASKS = registry.names("tasks")
TARGETS = registry.names("targets")


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _unquoted(value: object) -> object:
    """Return a text that holds a whole number as that number, since the command line gives every value as text."""
    with suppress(ValueError):
        return int(value) if isinstance(value, str) else value
    return value


def _matching(pattern: str, meaning: str, *examples: str) -> tuple[AfterValidator, WithJsonSchema]:
    """Return the check and the shape of a text that must match `pattern`. An error says that it must be `meaning`."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {meaning}")
        return value

    shape = {"type": "string", "pattern": f"^({pattern})$", "examples": list(examples)}
    return AfterValidator(check), WithJsonSchema(shape)


def _limit(value: object) -> object:
    value = _lower(_unquoted(value))
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError("must be a whole number from 1 up, or all")
    return value


def _targets(value: object) -> list[str]:
    """Read one name, a list, or a text such as "onnx, ncnn"."""
    given = [value] if isinstance(value, str) else value or []
    if isinstance(given, Collection) and not isinstance(given, dict) and all(isinstance(item, str) for item in given):
        names = set(re.findall(r"[^,;\s]+", " ".join(given).lower()))
        return sorted(names, reverse=True)
    raise ValueError(f"must be a list of {', '.join(TARGETS)}")


def _model_args(value: object) -> object:
    """Read a mapping, or texts such as "global_pool=avg", whose values are Python's or YAML's literals."""
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [value] if isinstance(value, str) else value
    if not isinstance(pairs, Collection) or not all(re.match(r"\s*\w+\s*=", str(pair)) for pair in pairs):
        raise ValueError("must be KEY=VALUE, such as global_pool=avg")
    return {key.strip(): _literal(text.strip()) for key, _, text in (str(pair).partition("=") for pair in pairs)}


def _literal(text: str) -> object:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _as_json(value: object) -> object:
    """Return the value with lists for tuples, which is how the release's config will hold it."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except TypeError:
        raise ValueError("must hold only numbers, texts and lists") from None


def _with_text_keys(value: object) -> object:
    """Make the keys of a mapping text, since many of ncnn's blobs have a number for a name."""
    return {str(name): item for name, item in value.items()} if isinstance(value, dict) else value


def _repo(value: str) -> str:
    from huggingface_hub.utils import validate_repo_id

    if value.count("/") != 1:
        raise ValueError("must be NS/NAME, or NS/ for a namespace")
    validate_repo_id(value + "name" if value.endswith("/") else value)
    return value


def _repo_id(value: str) -> str:
    if value.endswith("/") or value.count("/") != 1:
        raise ValueError("must be a repo on the Hub, as NS/NAME")
    return _repo(value)


def _card_tags(value: object) -> object:
    """Read a list, or a text such as "birds, wildlife"."""
    given = [value] if isinstance(value, str) else value or []
    if isinstance(given, list | tuple) and all(isinstance(item, str) for item in given):
        return [tag.strip() for item in given for tag in item.split(",")]
    return given


def _sections(value: object) -> object:
    """Read a mapping, or texts such as "Contact=Write to us."."""
    pairs = [value] if isinstance(value, str) else value
    if not isinstance(pairs, list | tuple):
        return _with_text_keys(value)
    sections = {title.strip(): text for title, _, text in (str(pair).partition("=") for pair in pairs)}
    if len(sections) < len(pairs) or not all(sections.values()):
        raise ValueError("must be TITLE=TEXT, with each title once")
    return sections


def _text(value: str) -> str:
    if not value or "\0" in value:
        raise ValueError("must be some text")
    return value


def _percent(value: float) -> float:
    if not 1 < value <= 100:  # 0.81 would be a gate that nothing fails.
        raise ValueError("must be in percent, above 1 and up to 100")
    return value


ANY_CASE = BeforeValidator(_lower)
_FROM_TEXT = BeforeValidator(_unquoted)
_LABEL_SET = _matching("|".join(LABEL_SETS), f"one of {', '.join(LABEL_SETS)}", *LABEL_SETS)
_TASK = _matching("|".join(TASKS), f"one of {', '.join(TASKS)}", *TASKS)
_TARGET = _matching("|".join(TARGETS), f"one of {', '.join(TARGETS)}")
_DEVICE = _matching(r"auto|cpu|cuda(:[0-9]{1,3})?", "auto, cpu, cuda or cuda:N", "auto", "cpu", "cuda")
_LICENSE = _matching(
    r"(?!unknown$)[a-z0-9][a-z0-9.+_-]{0,62}[a-z0-9+]", "the Hub's id of a licence", "mit", "apache-2.0"
)
_TAG = _matching(
    r"(?!main$|HEAD$|[0-9a-f]{40}$|.*\.\.|.*\.(lock)?$)[A-Za-z0-9][A-Za-z0-9._+-]{0,99}", "a tag's name, such as v1.0"
)
_CARD_TAG = _matching(r"\w[\w .:+-]{0,99}", "a tag of letters, digits, spaces and . : + -")
_LIMIT = WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]})
_PERCENT = WithJsonSchema({"type": "number", "exclusiveMinimum": 1, "maximum": 100})
_TARGETS = WithJsonSchema({"anyOf": [{"enum": TARGETS}, {"type": "array", "items": {"enum": TARGETS}}]})

Resolution = Literal["train", "test"]
Text = Annotated[str, AfterValidator(_text)]
Whole = Annotated[StrictInt, _FROM_TEXT]  # It is strict, or `true` would be 1.
Count = Annotated[StrictInt, Field(ge=1), _FROM_TEXT]
Channels = Annotated[StrictInt, Field(ge=1, le=1024), _FROM_TEXT]
Classes = Annotated[StrictInt, Field(ge=1, le=limits.MAX_CLASSES), _FROM_TEXT]
Side = Annotated[StrictInt, Field(ge=8, le=limits.MAX_SIDE), _FROM_TEXT]
Shapes = Annotated[
    dict[str, Annotated[list[Count], Field(min_length=1, max_length=4)]], BeforeValidator(_with_text_keys)
]
Limit = Annotated[int | Literal["all"], BeforeValidator(_limit), _LIMIT]
Percent = Annotated[float, AfterValidator(_percent), _PERCENT]
Targets = Annotated[list[Annotated[str, _TARGET[0]]], BeforeValidator(_targets), _TARGETS]
LabelSet = Annotated[str, ANY_CASE, _LABEL_SET[0], _LABEL_SET[1]]
TaskName = Annotated[str, ANY_CASE, _TASK[0], _TASK[1]]
Device = Annotated[str, ANY_CASE, _DEVICE[0], _DEVICE[1]]
LicenseId = Annotated[str, ANY_CASE, _LICENSE[0], _LICENSE[1]]
Tag = Annotated[str, _TAG[0], _TAG[1]]
Repo = Annotated[str, AfterValidator(_repo), WithJsonSchema({"type": "string", "pattern": "^[^/ ]+/[^/ ]*$"})]
RepoId = Annotated[str, AfterValidator(_repo_id), WithJsonSchema({"type": "string", "pattern": "^[^/ ]+/[^/ ]+$"})]
CardTags = Annotated[list[Annotated[str, _CARD_TAG[0], _CARD_TAG[1]]], BeforeValidator(_card_tags)]
Sections = Annotated[dict[Text, Text], BeforeValidator(_sections)]
Means = Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)]
Deviations = Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)]
ModelArgs = Annotated[dict[str, Any], BeforeValidator(_as_json), BeforeValidator(_model_args)]
