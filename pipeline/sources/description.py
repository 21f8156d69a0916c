"""What a source is, and the format that it gets. `list` and `run` both ask here, and neither needs the weights."""

from functools import cache
from pathlib import Path

from pipeline import families
from pipeline.errors import InputError
from pipeline.families.structure import NotRepresentableError, require
from pipeline.models import pretrained, processor
from pipeline.recipe import Configure
from pipeline.records import Blueprint, Choice, Labels, Model, Origin, Source
from pipeline.sources import loading, timm_model, twin


def of_tag(name: str, settings: Configure) -> Choice:
    """From timm's registry alone."""
    model = Model(folder=Path(), files={}, timm_name=name, resolution=settings.resolution)
    return _choose(name, loading.blueprint(model), loading.labels_of(model), settings.format)


def describe(origin: Origin, model: Model, settings: Configure) -> Source:
    """`model` need hold only the JSON files."""
    model = model.model_copy(update={"resolution": settings.resolution})
    with loading.explained(f"{origin.id} cannot be read as a model", "Give one in Transformers' or timm's format."):
        loading.require_plain(model)
        labels, in_timm = loading.labels_of(model), loading.is_timm(model)
        blueprint, family = (loading.blueprint(model), None) if in_timm else _twin(origin.id, model, labels)
        choice = (
            of_tag(origin.id, settings) if origin.is_tag else _choose(origin.id, blueprint, labels, settings.format)
        )
    return Source(
        **dict(origin),
        format=choice.format,
        reason=choice.reason,
        family=choice.family or family,
        library="timm" if in_timm else "transformers",
        resolution=settings.resolution,
        blueprint=blueprint,
        labels=labels,
    )


def _choose(name: str, blueprint: Blueprint, labels: Labels, asked: str) -> Choice:
    if asked == "timm":
        return Choice(format="timm", reason="that format was asked for")
    # Only these decide the structure, so most tags share their answer with others.
    cfg = {key: blueprint.pretrained_cfg.get(key) for key in ("input_size", "fixed_input_size", "first_conv")}
    shape = blueprint.model_copy(update={"pretrained_cfg": cfg | {"num_classes": min(labels.outputs, 1)}})
    choice = _by_structure(shape.model_dump_json())
    try:
        require(choice.family, choice.reason)
        require(labels.are_known or not labels.outputs, f"its {labels.outputs:,} outputs are no known classes")
        processor.portable(blueprint.pretrained_cfg)
    except NotRepresentableError as error:
        if asked == "transformers":
            raise InputError(
                f"{name} cannot be released as a Transformers model: {error}.",
                "With --format auto it gets timm's format, which Transformers' Auto classes load too.",
            ) from error
        return Choice(format="timm", reason=str(error))
    return choice


@cache
def _by_structure(shape: str) -> Choice:
    blueprint = Blueprint.model_validate_json(shape)
    unmapped = f"hubship maps no Transformers class to timm's {timm_model.kind(blueprint.architecture)} models"
    try:
        require(timm_model.may_be(blueprint.architecture, families.known().values()), unmapped)
        family = families.of(model := timm_model.build(blueprint))
    except NotRepresentableError as error:
        return Choice(format="timm", reason=str(error))
    reason = f"{family.transformers_class(model)} represents it exactly"
    return Choice(format="transformers", reason=reason, family=family.name)


def _twin(name: str, model: Model, labels: Labels) -> tuple[Blueprint, str]:
    config = pretrained.config(model.folder)
    if not (family := families.known().get(config.model_type)):
        raise InputError(
            f"{name} is a {config.model_type} model, for which hubship has no key rules.",
            f"The families are: {', '.join(families.known())}.",
        )
    try:
        saved, ours = (config.architectures or [None])[0], family.classifier if labels.outputs else family.backbone
        require(ours and saved in (ours, None), f"it is a {saved}, which has no counterpart there")
        data = processor.for_timm(loading.preprocessing_settings(model)) | {"num_classes": labels.outputs}
        return twin.find(family, config.to_dict(), data), family.name
    except NotRepresentableError as error:
        raise InputError(
            f"timm cannot express {name} exactly: {error}.",
            "hubship converts only what it can prove equal. `evaluate` and `verify` take the model as it is.",
        ) from error
