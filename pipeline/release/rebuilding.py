"""Writes the commands that build a release and measure its score again, for its card."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import yaml

from pipeline.models import local_paths
from pipeline.recipe import Recipe, load
from pipeline.release.facts import Facts
from pipeline.sources import kinds

RECIPE = "rebuild.yaml"

# A flag whose value is None is left out, and one whose value is True has none.
type _Flags = Sequence[tuple[str, object]]


class Rebuild(NamedTuple):
    """How to repeat a release. Local files go by their last names, since a card holds no path."""

    run: str | None  # None for a model that exists only in Python
    recipe: str | None  # the text of `RECIPE`, if `run` needs settings that have no flag
    evaluate: str | None  # None without a score


def of(facts: Facts) -> Rebuild:
    """Return the commands, with the source pinned and with every option that shaped the model's files and score."""
    source, photos, defaults = facts.source, _photo_flags(facts), load([], {})
    task: _Flags = [("--task", facts.recipe.configure.task)]
    # This is where `run` writes by default. A push puts the repo in its place.
    evaluate = _command(["evaluate", f"{defaults.out}/{source.name}"], [*photos, *task]) if facts.score else None
    if kinds.known()[source.kind].exists_only_in_python:
        return Rebuild(None, None, evaluate)
    name = source.id
    if not source.from_folder and (source.training or source.inputs):
        file = source.training.checkpoint if source.training else source.inputs[0].name
        name = source.url or (f"hf://{source.repo}/{file}" if source.repo else file)
    elif source.local and source.kind == "model" and not (source.repo or source.url):
        name = f"./{name}"  # The folder may be named after a tag.
    recipe = _recipe(facts.recipe, defaults)
    of_the_run = [("--revision", source.revision), ("--config", RECIPE if recipe else None)]
    of_the_model = [*_model_flags(facts, defaults), *task]
    run = _command(["run", name, "--dry-run"], of_the_run, photos, _gate_flags(facts, defaults), of_the_model)
    return Rebuild(run, recipe, evaluate)


def _command(start: list[str], *groups: _Flags) -> str:
    """Return a shell command with a line for each group of flags."""
    lines = [["python", "-m", "pipeline", *start]]
    for flags in groups:
        given = ([flag] if value is True else [flag, str(value)] for flag, value in flags if value not in (None, ""))
        lines.append([word for words in given for word in words])
    # A line end in a file's name could close the card's code block.
    return " \\\n    ".join(" ".join(shlex.join(line).splitlines()) for line in lines if line)


def _recipe(recipe: Recipe, defaults: Recipe) -> str | None:
    """Return the settings that the command has no flag for as YAML, if there are any."""
    keys = {*recipe.configure.preprocessing(), "input_shapes"}
    export = recipe.export.model_dump(mode="json", exclude={"formats", "max_drop", "latency"})
    usual = defaults.export.model_dump(mode="json")
    sections = {
        "configure": recipe.configure.model_dump(mode="json", include=keys, exclude_none=True),
        "export": {key: value for key, value in export.items() if value != usual[key]},
    }
    needed = {name: section for name, section in sections.items() if section}
    return yaml.safe_dump(needed, sort_keys=False, default_flow_style=None).rstrip() if needed else None


def _photo_flags(facts: Facts) -> _Flags:
    if not (sample := facts.sample):
        return []
    return [
        ("--dataset", sample.dataset.option),
        ("--split", sample.dataset.published_split),
        ("--limit", sample.size),
        ("--seed", sample.seed),
        ("--dataset-labels", facts.recipe.evaluate.dataset_labels),
        ("--precision", _unless(facts.recipe.evaluate.precision, "auto")),
    ]


def _gate_flags(facts: Facts, defaults: Recipe) -> _Flags:
    evaluate = facts.recipe.evaluate
    return [
        ("--skip", "evaluate" if facts.source.task_name and not facts.score else None),
        ("--min-images", _unless(evaluate.min_images, defaults.evaluate.min_images) if facts.sample else None),
        ("--expect-top1", evaluate.expect_top1),
        ("--harder-photos", evaluate.harder_photos or None),
    ]


def _model_flags(facts: Facts, defaults: Recipe) -> _Flags:
    source, configure, card = facts.source, facts.recipe.configure, facts.recipe.card
    model_args = local_paths.without(configure.model_args or {})
    return [
        ("--license", card.license),
        ("--license-name", card.license_name),
        ("--license-link", card.license_link),
        ("--base-model", card.base_model),
        ("--format", "timm" if source.format == "timm" else None),
        ("--resolution", _unless(configure.resolution, "train")),
        *(("--export", name) for name in facts.recipe.export.formats),
        ("--max-drop", _unless(facts.recipe.export.max_drop, defaults.export.max_drop)),
        ("--weights", source.training.weights if source.training else None),
        ("--metric", facts.recipe.fetch.metric),
        ("--arch", configure.arch),
        *(("--model-arg", f"{key}={value!r}") for key, value in model_args.items()),
        ("--labels", facts.labels_option),
        ("--in-chans", configure.in_chans),
        ("--num-classes", configure.num_classes),
    ]


def _unless(value: object, default: object) -> object:
    return None if value == default else value
