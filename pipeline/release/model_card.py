"""The model card: metadata from `ModelCardData`, text from the family's template."""

import json
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline.checks.records import Verified
from pipeline.core import resources
from pipeline.evaluation.records import Gate, Sample, Score
from pipeline.hub.records import License
from pipeline.models.records import Configured
from pipeline.recipe import Recipe, load
from pipeline.release import card_text, manifest
from pipeline.sources.records import ModelSource, NcnnSource
from pipeline.targets.records import ExportCheck

_FILTERS: dict[str, Callable[[Any], object]] = {
    "text": card_text.escape,
    "quoted": partial(json.dumps, ensure_ascii=False),  # as Python reads it
    "thousands": "{:,}".format,
    "size": "{0[1]} x {0[0]}".format,
    # A mean and a standard deviation for pixels in 0..255.
    "in_levels": lambda means: [round(255.0 * mean, 6) for mean in means],
    "as_scale": lambda stds: [float(f"{1 / (255 * std):.9g}") for std in stds],
}


def render(
    *,
    source: ModelSource,
    license: License,
    model: Configured,
    verified: Verified,
    exports: Sequence[ExportCheck],
    sample: Sample | None,
    score: Score | None,
    smoke_test: bool,
    gate: Gate | None,
    recipe: Recipe,
    repo: str | None,
) -> bytes:
    results = _results(score) if score and not smoke_test else None
    metadata = _metadata(
        source,
        license,
        pipeline_tag="image-classification" if source.labels.are_known else "image-feature-extraction",
        datasets=["ILSVRC/imagenet-1k"] if source.labels.label_set == "imagenet-1k" else None,
        tags=[
            "vision",
            *([source.family or model.title] if source.format == "transformers" else ["timm", "transformers"]),
            *(export.format for export in exports),
            "hubship",
        ],
        metrics=["accuracy"] if results else None,
        model_name=source.name if results else None,
        eval_results=results,
    )
    own = [f"{source.family}.md.j2"] if source.format == "transformers" else []
    return _page(
        [*own, "base.md.j2"],
        metadata,
        repo,
        source=source,
        license=license,
        model=model,
        verified=verified,
        exports=exports,
        dataset=sample.dataset if sample else None,
        score=score,
        smoke_test=smoke_test,
        gate=gate,
        command=_command(source, sample, recipe, license, scored=bool(score)),
    )


def render_ncnn(source: NcnnSource, license: License, verified: Verified, recipe: Recipe, repo: str | None) -> bytes:
    task = "image-to-image" if source.report.scale else "image-classification" if source.names else None
    return _page(
        ["ncnn.md.j2"],
        _metadata(source, license, pipeline_tag=task, tags=["ncnn", "hubship"]),
        repo,
        source=source,
        license=license,
        verified=verified,
        mean=recipe.configure.mean,
        std=recipe.configure.std,
        command=_command(source, None, recipe, license, scored=False),
    )


def _metadata(source: ModelSource | NcnnSource, license: License, **more: Any) -> ModelCardData:
    parents = list(dict.fromkeys(parent.repo for parent in source.blend.parents if parent.repo)) if source.blend else []
    more |= {"base_model_relation": "merge"} if len(parents) > 1 else {}
    return ModelCardData(
        license=license.id,
        license_name=license.name,
        license_link=license.link,
        library_name=source.format,
        base_model=parents or source.repo,
        **more | license.terms,
    )


def _page(templates: list[str], metadata: ModelCardData, repo: str | None, **context: Any) -> bytes:
    environment = Environment(
        loader=FileSystemLoader(resources.MODEL_CARDS),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= _FILTERS
    text = environment.select_template(templates).render(local_hint=card_text.LOCAL_HINT, **context)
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


def _command(
    source: ModelSource | NcnnSource, sample: Sample | None, recipe: Recipe, license: License, *, scored: bool
) -> str:
    """The command that builds this release again."""
    settings, shaping, defaults = recipe.evaluate, recipe.configure, load([], {})
    unflagged = recipe.export.model_copy(update={"formats": []}) != defaults.export or shaping.input_shapes
    options = (
        ["--skip", "evaluate"] if isinstance(source, ModelSource) and source.labels.are_known and not scored else []
    )
    if sample:
        split = ["--split", sample.dataset.published_split] if sample.dataset.published_split else []
        options += ["--dataset", sample.dataset.option, *split, "--limit", str(sample.size), "--seed", str(sample.seed)]
        options += ["--dataset-labels", settings.dataset_labels] if settings.dataset_labels else []
        options += (
            ["--min-images", str(settings.min_images)] if settings.min_images != defaults.evaluate.min_images else []
        )
        options += ["--precision", settings.precision] if settings.precision != "auto" else []
    options += ["--license", license.id] if license.id and license.id != license.source_states else []
    options += ["--format", "timm"] if source.format == "timm" else []
    options += ["--resolution", "test"] if shaping.resolution == "test" else []
    options += [word for format in recipe.export.formats for word in ("--export", format)]
    own = {
        "--weights": source.training and source.training.weights,
        "--arch": shaping.arch,
        "--labels": manifest.published_labels(recipe, sample),
        "--in-chans": shaping.in_chans,
        "--num-classes": shaping.num_classes,
        "--config": (shaping.preprocessing() or unflagged) and "recipe.yaml",
    }
    options += [word for option, value in own.items() if value for word in (option, str(value))]
    name = source.id
    if file := source.training.checkpoint if source.training else source.given and source.given[0].name:
        name = source.url or "/".join(filter(None, [source.repo and f"hf://{source.repo}", file]))
    pinned = ["--revision", source.revision] if source.revision else []
    lines = (["python", "-m", "pipeline", "run", name, "--dry-run"], pinned, options)
    hint = "# recipe.yaml holds the `recipe` of release.json\n" if own["--config"] else ""
    # A line end in a file's name could close the card's code block.
    return hint + " \\\n    ".join(" ".join(shlex.join(line).splitlines()) for line in lines if line)
