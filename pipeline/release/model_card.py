"""Renders the model card. Its metadata comes from `ModelCardData`, and its text from the source's template."""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline import targets
from pipeline.core import resources
from pipeline.release import card_text, class_results, own_template, rebuilding
from pipeline.release.card_contents import CardContents
from pipeline.release.facts import Facts
from pipeline.sources import kinds
from pipeline.sources.source import ModelSource

_MOVED = {"imagenet-1k": "ILSVRC/imagenet-1k"}  # a dataset's old id on the Hub, and its present one


def _bytes(size: int) -> str:
    unit, scale = next(pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 0)) if size >= pair[1])
    return f"{size / (scale or 1):.{1 if scale > 1e3 else 0}f} {unit}"


def _decimal(value: float) -> str:
    """Return a small number with two significant digits, and without an exponent."""
    return f"{Decimal(f'{value:.2g}'):f}"


_FILTERS: dict[str, Callable[..., object]] = {
    "text": card_text.escape,
    "paragraphs": card_text.paragraphs,
    "link": card_text.link,
    "on_arxiv": "https://arxiv.org/abs/{}".format,
    "bytes": _bytes,
    "decimal": _decimal,
    "class_names": class_results.names_of,
    "quoted": partial(json.dumps, ensure_ascii=False),  # as Python reads it
    "literal": card_text.literal,
    "thousands": "{:,}".format,
    "size": "{0[1]} x {0[0]}".format,
    "target": targets.named,
    # These two give a mean and a standard deviation for pixels in 0..255.
    "in_levels": lambda means: [round(255.0 * mean, 6) for mean in means],
    "as_scale": lambda stds: [float(f"{1 / (255 * std):.9g}") for std in stds],
}


def render(contents: CardContents, repo: str | None) -> bytes:
    """Return the card. Its snippets load `repo`, or the release's folder while that is unknown."""
    facts, loader = contents.facts, FileSystemLoader(resources.MODEL_CARDS)
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= _FILTERS
    text = environment.select_template(facts.source.card_templates()).render(
        vars(facts) | vars(contents),
        smoke_test=facts.smoke_test,
        claims_score=facts.claims_score,
        base_model=contents.base_model,
        source_kind=kinds.known()[facts.source.kind],
        rebuild=rebuilding.of(facts),
        local_hint=card_text.LOCAL_HINT,
        untrained_warning=card_text.UNTRAINED,
        scoring_hint=card_text.SCORING_HINT,
    )
    text = "\n".join(card_text.without_extra_blanks(text.split("\n")))
    if contents.own_template:
        text = own_template.render(contents.own_template, contents, text)
    card = card_text.join(_metadata(contents).to_yaml(), text.strip("\n").split("\n"))
    return card_text.for_repo(card, repo) if repo else card


def _metadata(contents: CardContents) -> ModelCardData:
    facts = contents.facts
    source, license, entries = facts.source, facts.license, facts.source.card_metadata()
    tags = [*entries["tags"], *(export.format for export in facts.exports), *facts.recipe.card.tags, "hubship"]
    entries["tags"] = list(dict.fromkeys(tags))
    datasets = [*(entries.get("datasets") or []), *(_MOVED.get(name, name) for name in facts.credits.datasets)]
    entries["datasets"] = list(dict.fromkeys(datasets)) or None
    if results := _results(facts):
        entries |= {"metrics": [results[0].metric_type], "model_name": source.name, "eval_results": results}
    parents = list(dict.fromkeys(parent.repo for parent in source.blend.parents if parent.repo)) if source.blend else []
    if contents.base_model:
        entries["base_model_relation"] = "finetune"
    elif len(parents) > 1:
        entries["base_model_relation"] = "merge"
    return ModelCardData(
        license=license.id,
        license_name=license.name,
        license_link=license.link,
        library_name=source.format,
        base_model=contents.base_model or parents or source.repo,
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
