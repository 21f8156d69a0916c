"""Renders the model card. Its metadata comes from `ModelCardData`, and its text from the source's template."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline import targets
from pipeline.core import resources
from pipeline.release import card_text, rebuilding
from pipeline.release.facts import Facts
from pipeline.sources import kinds
from pipeline.sources.source import ModelSource

_FILTERS: dict[str, Callable[[Any], object]] = {
    "text": card_text.escape,
    "quoted": partial(json.dumps, ensure_ascii=False),  # as Python reads it
    "literal": card_text.literal,
    "thousands": "{:,}".format,
    "size": "{0[1]} x {0[0]}".format,
    "target": targets.named,
    # These two give a mean and a standard deviation for pixels in 0..255.
    "in_levels": lambda means: [round(255.0 * mean, 6) for mean in means],
    "as_scale": lambda stds: [float(f"{1 / (255 * std):.9g}") for std in stds],
}


def render(facts: Facts, repo: str | None) -> bytes:
    """Return the card. Its snippets load `repo`, or the release's folder while that is unknown."""
    loader = FileSystemLoader(resources.MODEL_CARDS)
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= _FILTERS
    text = environment.select_template(facts.source.card_templates()).render(
        vars(facts),
        smoke_test=facts.smoke_test,
        claims_score=facts.claims_score,
        source_kind=kinds.known()[facts.source.kind],
        command=rebuilding.command(facts),
        local_hint=card_text.LOCAL_HINT,
    )
    card = card_text.join(_metadata(facts).to_yaml(), text.rstrip("\n").split("\n"))
    return card_text.for_repo(card, repo) if repo else card


def _metadata(facts: Facts) -> ModelCardData:
    source, license, entries = facts.source, facts.license, facts.source.card_metadata()
    entries["tags"] = [*entries["tags"], *(export.format for export in facts.exports), "hubship"]
    if results := _results(facts):
        entries |= {"metrics": [results[0].metric_type], "model_name": source.name, "eval_results": results}
    parents = list(dict.fromkeys(parent.repo for parent in source.blend.parents if parent.repo)) if source.blend else []
    if len(parents) > 1:
        entries["base_model_relation"] = "merge"
    return ModelCardData(
        license=license.id,
        license_name=license.name,
        license_link=license.link,
        library_name=source.format,
        base_model=parents or source.repo,
        **entries | license.terms,
    )


def _results(facts: Facts) -> list[EvalResult]:
    """Return an entry of `model-index` for each metric of the task. A score that is not claimed gets none."""
    if not (score := facts.score) or not facts.claims_score or not isinstance(facts.source, ModelSource):
        return []
    of_all = f" of {score.available:,}" if score.available else ""
    subset = f", {score.images:,}{of_all} photos" if score.images != score.available else ""
    task = facts.source.task
    return [
        EvalResult(
            task_type=task.pipeline_tag,
            task_name=task.pipeline_tag.replace("-", " ").title(),
            dataset_type=score.dataset_repo or "imagefolder",
            dataset_name=score.dataset + subset,
            dataset_split=score.split,
            dataset_revision=score.dataset_revision,
            dataset_args={"images": score.images, "seed": score.seed, "fingerprint": score.fingerprint},
            metric_type=metric.hub_type,
            metric_name=f"{metric.heading} (%)",
            metric_value=estimate.value,
        )
        for metric, estimate in score.figures()
    ]
