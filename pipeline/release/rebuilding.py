"""Writes the command that builds a release again, for its card."""

import shlex

from pipeline.models import local_paths
from pipeline.recipe import load
from pipeline.release.facts import Facts
from pipeline.sources import kinds


def command(facts: Facts) -> str:
    """Return the command, with the source pinned and with every option that shaped the release."""
    source, options = facts.source, _options(facts)
    if kinds.known()[source.kind].exists_only_in_python:
        return f"# It was released from Python: pipeline.run(module, name={source.name!r}, transform=..., labels=...)"
    name = source.id
    if source.training or source.inputs:
        file = source.training.checkpoint if source.training else source.inputs[0].name
        name = source.url or (f"hf://{source.repo}/{file}" if source.repo else file)
    pinned = ["--revision", source.revision] if source.revision else []
    options += ["--harder-photos"] if facts.recipe.evaluate.harder_photos else []
    lines = (["python", "-m", "pipeline", "run", name, "--dry-run"], pinned, options)
    hint = "# recipe.yaml holds the `recipe` of release.json\n" if "--config" in options[::2] else ""
    # A line end in a file's name could close the card's code block.
    return hint + " \\\n    ".join(" ".join(shlex.join(line).splitlines()) for line in lines if line)


def _options(facts: Facts) -> list[str]:
    """Return the flags, each followed by its value. One whose value is None is left out."""
    source, sample, license, defaults = facts.source, facts.sample, facts.license, load([], {})
    evaluate, configure, export = facts.recipe.evaluate, facts.recipe.configure, facts.recipe.export
    flags: list[tuple[str, object]] = [("--skip", "evaluate" if source.task_name and not facts.score else None)]
    if sample:
        flags += [
            ("--dataset", sample.dataset.option),
            ("--split", sample.dataset.published_split),
            ("--limit", sample.size),
            ("--seed", sample.seed),
            ("--dataset-labels", evaluate.dataset_labels),
            ("--min-images", _unless(evaluate.min_images, defaults.evaluate.min_images)),
            ("--precision", _unless(evaluate.precision, "auto")),
        ]
    export_has_no_flag = (
        export.model_copy(update={"formats": [], "max_drop": defaults.export.max_drop, "latency": False})
        != defaults.export
    )
    flags += [
        ("--license", _unless(license.id, license.source_states)),
        ("--format", "timm" if source.format == "timm" else None),
        ("--resolution", _unless(configure.resolution, "train")),
        *(("--export", name) for name in export.formats),
        ("--max-drop", _unless(export.max_drop, defaults.export.max_drop)),
        ("--weights", source.training.weights if source.training else None),
        ("--arch", configure.arch),
        *(
            ("--model-arg", f"{key}={value!r}")
            for key, value in local_paths.without(configure.model_args or {}).items()
        ),
        ("--labels", facts.labels_option),
        ("--task", configure.task),
        ("--in-chans", configure.in_chans),
        ("--num-classes", configure.num_classes),
        (
            "--config",
            "recipe.yaml" if configure.preprocessing() or configure.input_shapes or export_has_no_flag else None,
        ),
    ]
    return [word for flag, value in flags if value not in (None, "") for word in (flag, str(value))]


def _unless(value: object, default: object) -> object:
    return None if value == default else value
