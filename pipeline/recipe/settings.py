"""Declares every setting once: its type, default and description, its flag, and the commands that take the flag.

The recipe's key and the API's keyword follow from that. `make configs` writes the rest into `configs/`: the command
line's options, the JSON Schema and `default.yaml`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from pipeline.core.errors import CheckError, InputError, MachineError
from pipeline.core.records import Record
from pipeline.recipe import values
from pipeline.recipe.values import ANY_CASE, Text

SCORING = "run evaluate verify compare"
IMPORTING = "run verify"
PUSHING = "run push"


def setting(default: object, description: str, flag: str | None = None, commands: str = "run") -> Any:
    """Declare a setting. `flag` is written as in `--help`, and ends in "..." if it can be repeated."""
    return Field(default, description=description, json_schema_extra={"flag": flag, "commands": commands})


class Fetch(Record):
    """Which weights of the source are released."""

    revision: Text | None = setting(
        None, "The commit, tag or branch of the source. The default is main.", "--revision REV", "run evaluate verify"
    )
    weights: Annotated[Literal["raw", "ema", "best"], ANY_CASE] | None = setting(
        None,
        "Which weights of a checkpoint or run. The default is best if known, else raw.",
        "--weights raw|ema|best",
        IMPORTING,
    )
    metric: Text | None = setting(
        None,
        "What picks the best weights. The default is the run's own, or else such as top1.",
        "--metric NAME",
        IMPORTING,
    )


class Configure(Record):
    """The release's format, labels and preprocessing. What is not set here comes from the source."""

    format: Annotated[Literal["auto", "transformers", "timm"], ANY_CASE] = setting(
        "auto", "The release's format. auto is transformers where that is exact.", "--format auto|transformers|timm"
    )
    resolution: Annotated[values.Resolution, ANY_CASE] = setting(
        "train", "Which input size to use, where timm tests at a larger one.", "--resolution train|test", SCORING
    )
    arch: Text | None = setting(
        None, "The timm architecture of a checkpoint that records none.", "--arch NAME", IMPORTING
    )
    model_args: values.ModelArgs | None = setting(
        None, "Arguments of timm's constructor, for a checkpoint.", "--model-arg KEY=VALUE...", IMPORTING
    )
    labels: Text | None = setting(
        None,
        "A names file, the class folders, a label set such as imagenet-1k, or none.",
        "--labels PATH|SET",
        IMPORTING,
    )
    task: values.TaskName | None = setting(
        None, f"What the outputs mean: {', '.join(values.TASKS)}. The default is found out.", "--task T", SCORING
    )
    in_chans: values.Channels | None = setting(None, "Adapt the model to this many input channels.", "--in-chans N")
    num_classes: values.Classes | None = setting(
        None, "Make a new, untrained head. 1000 drops the background of 1001 classes.", "--num-classes N"
    )
    input_size: values.Side | None = setting(None, "The side of the input, in pixels.")
    crop_pct: Annotated[float, Field(ge=0.25, le=2)] | None = setting(None, "The share of a side that the crop keeps.")
    crop_mode: Annotated[Literal["center", "squash", "border"], ANY_CASE] | None = setting(
        None, "How a photo is fitted to the input: center, squash or border."
    )
    interpolation: Annotated[Literal["bicubic", "bilinear", "nearest", "lanczos"], ANY_CASE] | None = setting(
        None, "The filter that resizes: bicubic, bilinear, nearest or lanczos."
    )
    mean: values.Means | None = setting(None, "A list with the mean of each channel, from 0 to 1.")
    std: values.Deviations | None = setting(None, "A list with the standard deviation of each channel, up to 1.")
    input_shapes: values.Shapes | None = setting(None, "Each input of an ncnn model and its shape, without a batch.")

    def preprocessing(self) -> dict[str, Any]:
        """Return the entries of a `pretrained_cfg` that the recipe sets, with `input_size` as (height, width)."""
        given = self.model_dump(include={"crop_pct", "crop_mode", "interpolation", "mean", "std"}, exclude_none=True)
        return given | ({"input_size": [self.input_size] * 2} if self.input_size else {})


class Export(Record):
    """The exports that a release gets."""

    formats: values.Targets = setting([], f"Add exports: {', '.join(values.TARGETS)}.", "--export FORMAT...")
    ncnn_storage: Annotated[Literal["fp32", "fp16"], ANY_CASE] = setting("fp32", "fp16 halves ncnn's weights.")
    max_drop: Annotated[float, Field(ge=0, le=100)] = setting(
        1.0, "The most points of the leading metric that a smaller export may lose.", "--max-drop POINTS"
    )
    latency: bool = setting(False, "Show this machine's latencies on the card, whose bytes then vary.", "--latency")
    images: values.Count = setting(200, "The most photos on which each export is compared with the model.")


class Evaluate(Record):
    """The photos that are scored, and what may be claimed from the score."""

    skip: bool = setting(False, "Measure and claim no accuracy.", "--skip evaluate...")
    dataset: Text = setting(
        "auto", "A preset, a Hub dataset, a folder, a table of photos, or an archive.", "--dataset D", SCORING
    )
    split: Text | None = setting(None, "The dataset's split. The default is validation or test.", "--split S", SCORING)
    dataset_labels: values.LabelSet | None = setting(
        None, "The label set of the dataset's bare indices, such as imagenet-1k.", "--dataset-labels SET", SCORING
    )
    limit: values.Limit = setting(1000, "The size of the subset, or all.", "--limit N|all", SCORING)
    seed: values.Whole = setting(0, "The seed that chooses the subset.", "--seed N", SCORING)
    precision: Annotated[Literal["auto", "fp32"], ANY_CASE] = setting(
        "auto", "auto may use fewer bits, and rechecks close calls in fp32.", "--precision auto|fp32", SCORING
    )
    min_images: values.Count = setting(1000, "The fewest photos that can back an accuracy.", "--min-images N")
    expect_top1: values.Percent | None = setting(
        None,
        "Fail if top-1 on ImageNet-val is significantly below this. The default is timm's figure.",
        "--expect-top1 PERCENT",
        "run evaluate",
    )
    harder_photos: bool = setting(
        False, "Accept a score below the training log's, or no better than chance.", "--harder-photos"
    )

    def is_smoke_test(self, images: int) -> bool:
        """Return whether so many photos are too few to claim an accuracy."""
        return images < self.min_images

    def require_claim(self, images: int, dataset: str) -> None:
        """Refuse to push a release whose score would be a smoke test."""
        if self.is_smoke_test(images):
            raise CheckError(
                f"{images} photos of {dataset} are a smoke test: a pushed release needs "
                f"evaluate.min_images = {self.min_images} to claim an accuracy.",
                "Use a larger --dataset or --limit, a lower --min-images, "
                "push without an accuracy with --skip evaluate, or build locally with --dry-run.",
            )


class Card(Record):
    """What the model card states."""

    license: values.LicenseId | None = setting(
        None, "The licence's id on the Hub. The default is the source's.", "--license ID"
    )
    license_name: Text | None = setting(None, "The name of a licence whose id is other.", "--license-name NAME")
    license_link: Text | None = setting(None, "The address of a licence whose id is other.", "--license-link URL")
    description: Text | None = setting(None, "Your own words, as plain text, to open the card.", "--description TEXT")
    base_model: values.RepoId | None = setting(
        None, "The Hub model that these weights were fine-tuned from.", "--base-model REPO"
    )
    tags: values.CardTags = setting([], "Add tags to the card's metadata.", "--card-tag TAG...")
    sections: values.Sections | None = setting(
        None, "Add sections to the card: each title and its Markdown.", "--card-section TITLE=TEXT..."
    )
    template: Text | None = setting(None, "A Jinja template of your own for the card's text.", "--card-template FILE")

    @model_validator(mode="after")
    def _other_is_described(self) -> Self:
        if self.license == "other" and not (self.license_name and self.license_link):
            raise ValueError("the licence other needs card.license_name and card.license_link")
        return self


class Publish(Record):
    """Where and how a release is pushed."""

    repo: values.Repo | None = setting(
        None, "The destination, or NS/ for a namespace. The default is the token's owner.", "--repo NS/NAME", PUSHING
    )
    public: bool | None = setting(
        None,
        "A new repo is private unless public is asked for. Private refuses a public repo.",
        "--public/--private",
        PUSHING,
    )
    pr: bool = setting(False, "Open a pull request, or update the open one.", "--pr/--no-pr", PUSHING)
    tag: values.Tag | None = setting(None, "Tag the release's commit. A tag is never moved.", "--tag T", PUSHING)
    collection: Text | None = setting(
        None, "Add the repo to the Hub collection with this title or slug.", "--collection TITLE", PUSHING
    )
    replace: bool = setting(False, "Replace weights and other work that hubship did not publish.", "--replace", PUSHING)
    allow_regression: bool = setting(
        False,
        "Replace a release by a significantly worse one, or one with other labels.",
        "--allow-regression",
        PUSHING,
    )
    unnamed: bool = setting(False, "Protect the repo as if hubship had chosen its name.", "--unnamed", PUSHING)
    dry_run: bool = setting(False, "Write nothing to the Hub, and say what would change.", "--dry-run", PUSHING)

    @property
    def names_its_repo(self) -> bool:
        """Whether the user chose the whole name of the destination."""
        return bool(self.repo and not self.repo.endswith("/") and not self.unnamed)


class Recipe(Record):
    """All settings of one release."""

    source: Text | None = setting(None, "The model to release. It is needed only if the recipe is given as SOURCE.")
    out: Text = setting("releases", "The folder that takes each finished repo, under its name.", "--out DIR")
    device: values.Device = setting("auto", "Where to compute: auto, cpu, cuda or cuda:N.", "--device D", SCORING)
    fetch: Fetch
    configure: Configure
    export: Export
    evaluate: Evaluate
    card: Card
    publish: Publish

    _files: dict[str, str] = PrivateAttr(default_factory=dict)  # the recipe that each setting is from

    @property
    def keys_in_files(self) -> set[str]:
        """The dotted keys that a recipe file sets, and no flag overrides."""
        return set(self._files)

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Add the recipe's name to an error about a value that only shows to be wrong when it is looked up."""
        try:
            yield
        except InputError as error:
            if key not in self._files or isinstance(error, MachineError):
                raise
            raise InputError(f"In {self._files[key]}, {key}: {error.cause}", error.remedy) from error
