"""The model card: metadata from `ModelCardData`, text from the family's template."""

import shlex
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline import resources
from pipeline.recipe import Recipe
from pipeline.records import Configured, Gate, License, Sample, Score, Source, Verified
from pipeline.release import card_text


def render(
    *,
    source: Source,
    license: License,
    model: Configured,
    verified: Verified,
    sample: Sample | None,
    score: Score | None,
    smoke_test: bool,
    gate: Gate | None,
    recipe: Recipe,
    repo: str | None,
) -> bytes:
    results = _results(score) if score and not smoke_test else None
    metadata = ModelCardData(
        license=license.id,
        license_name=license.name,
        license_link=license.link,
        library_name=source.format,
        pipeline_tag="image-classification" if source.labels.are_known else "image-feature-extraction",
        base_model=source.repo,
        datasets=["ILSVRC/imagenet-1k"] if source.labels.label_set == "imagenet-1k" else None,
        tags=[
            "vision",
            *([source.family or model.title] if source.format == "transformers" else ["timm", "transformers"]),
            "hubship",
        ],
        metrics=["accuracy"] if results else None,
        model_name=source.name if results else None,
        eval_results=results,
        **license.terms,
    )
    environment = Environment(
        loader=FileSystemLoader(resources.MODEL_CARDS),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": card_text.escape, "thousands": "{:,}".format, "size": "{0[1]} x {0[0]}".format}
    own = [f"{source.family}.md.j2"] if source.format == "transformers" else []
    text = environment.select_template([*own, "base.md.j2"]).render(
        source=source,
        license=license,
        model=model,
        verified=verified,
        dataset=sample.dataset if sample else None,
        score=score,
        smoke_test=smoke_test,
        gate=gate,
        local_hint=card_text.LOCAL_HINT,
        command=_command(source, sample, recipe, license),
    )
    card = card_text.join(metadata.to_yaml(), text.rstrip("\n").split("\n"))
    return card_text.for_repo(card, repo) if repo else card


def _results(score: Score) -> list[EvalResult]:
    of_all = f" of {score.available:,}" if score.available else ""
    subset = f", {score.images:,}{of_all} photos" if score.images != score.available else ""
    return [
        EvalResult(
            task_type="image-classification",
            task_name="Image Classification",
            dataset_type=score.dataset_repo or "imagefolder",
            dataset_name=score.dataset + subset,
            dataset_split=score.split,
            dataset_revision=score.dataset_revision,
            dataset_args={"images": score.images, "seed": score.seed, "fingerprint": score.fingerprint},
            metric_type=kind,
            metric_name=name,
            metric_value=value,
        )
        for kind, name, value in (
            ("accuracy", "Top-1 accuracy (%)", score.top1),
            ("top_5_accuracy", "Top-5 accuracy (%)", score.top5),
        )
    ]


def _command(source: Source, sample: Sample | None, recipe: Recipe, license: License) -> str:
    """The command that builds this release again."""
    settings, shaping = recipe.evaluate, recipe.configure
    options = ["--skip", "evaluate"] if source.labels.are_known else []
    if sample:
        split = ["--split", sample.dataset.split] if sample.dataset.split else []
        options = ["--dataset", sample.dataset.option, *split, "--limit", str(sample.size), "--seed", str(sample.seed)]
        options += ["--dataset-labels", settings.dataset_labels] if settings.dataset_labels else []
        options += ["--precision", settings.precision] if settings.precision != "auto" else []
    options += ["--license", license.id] if license.id and license.id != license.source_states else []
    options += ["--format", "timm"] if source.format == "timm" else []
    options += ["--resolution", "test"] if source.resolution == "test" else []
    own = {
        "--weights": source.training and source.training.weights,
        "--arch": shaping.arch,
        "--labels": shaping.labels and Path(shaping.labels).name,
        "--in-chans": shaping.in_chans,
        "--num-classes": shaping.num_classes,
        "--config": shaping.preprocessing() and "recipe.yaml",
    }
    options += [word for option, value in own.items() if value for word in (option, str(value))]
    name = source.id
    if source.training:
        name = source.url or "/".join(filter(None, [source.repo and f"hf://{source.repo}", source.training.checkpoint]))
    pinned = ["--revision", source.revision] if source.revision else []
    lines = (["python", "-m", "pipeline", "run", name, "--dry-run"], pinned, options)
    return " \\\n    ".join(map(shlex.join, filter(None, lines)))
