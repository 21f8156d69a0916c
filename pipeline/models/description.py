"""What a source is, and the format that it gets. `list` and `run` both ask here, and neither needs the weights."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from pipeline.core.errors import InputError
from pipeline.models import families, labels, loading, local_paths, pretrained, processor, timm_equivalent, timm_model
from pipeline.models.families.structure import NotRepresentableError, require
from pipeline.models.records import Blueprint, Format, FormatChoice, ModelFiles
from pipeline.recipe import Configure
from pipeline.sources import label_file
from pipeline.sources.records import PLACEHOLDERS, ModelSource, Origin
from pipeline.tasks.base import Labels

_ASKED = "that format was asked for"
# Where the model was loaded from, and what would send a consumer to code elsewhere.
_NOT_KEPT = re.compile(
    r"_.*|name_or_path|auto_map|custom_pipelines|attn_implementation|torch_dtype|transformers_version"
)


def of_tag(name: str, settings: Configure) -> FormatChoice:
    """From timm's registry alone."""
    model = ModelFiles.of_tag(name, settings.resolution)
    return _choose(name, loading.blueprint(model), loading.labels_of(model), settings.format)


def describe(origin: Origin, model: ModelFiles, settings: Configure, given: str | Sequence[str] | None) -> ModelSource:
    """`model` need hold only the JSON files. `given` is what `--labels` stands for."""
    model = model.model_copy(update={"resolution": settings.resolution})
    with loading.explained(f"{origin.id} cannot be read as a model", "Give one in Transformers' or timm's format."):
        loading.require_plain(model)
        head, in_timm = _labels(origin, model, given), loading.is_timm(model)
        if not in_timm:
            blueprint, choice = _from_transformers(origin.id, model, head.outputs, settings.format)
        elif model.timm_name and not given:  # as `list` says, whatever names its repo turns out to carry
            blueprint, choice = loading.blueprint(model), of_tag(origin.id, settings)
        else:
            choice = _choose(origin.id, blueprint := loading.blueprint(model), head, settings.format)
    if head.placeholders and given != label_file.NONE:
        origin = origin.model_copy(update={"notes": (*origin.notes, PLACEHOLDERS)})
    library: Format = "timm" if in_timm else "transformers"
    return ModelSource(
        **dict(origin),
        **dict(choice),
        library=library,
        resolution=settings.resolution,
        blueprint=blueprint,
        labels=head,
    )


def _labels(origin: Origin, model: ModelFiles, given: str | Sequence[str] | None) -> Labels:
    found = loading.labels_of(model, given)
    # Without names, someone else's head in timm's format may be a projection.
    classifies = origin.training or origin.untrained or not loading.is_timm(model)
    if found.outputs and (given == label_file.NONE or (not found.are_known and classifies)):
        names = tuple(labels.placeholders(found.outputs))
        return Labels(outputs=found.outputs, names=names, placeholders=True, independent=found.independent)
    return found


def _choose(name: str, blueprint: Blueprint, head: Labels, asked: str) -> FormatChoice:
    if asked == "timm":
        return FormatChoice(format="timm", reason=_ASKED)
    # Only these decide the structure, so most tags share their answer with others.
    cfg = {key: blueprint.pretrained_cfg.get(key) for key in ("input_size", "fixed_input_size", "first_conv")}
    shape = blueprint.model_copy(update={"pretrained_cfg": cfg | {"num_classes": min(head.outputs, 1)}})
    choice = _by_structure(shape.model_dump_json())
    try:
        require(choice.family, choice.reason)
        require(head.are_known or not head.outputs, f"its {head.outputs:,} outputs are no known classes")
        processor.portable(blueprint.pretrained_cfg)
    except NotRepresentableError as error:
        if asked == "transformers":
            raise InputError(
                f"{name} cannot be released as a Transformers model: {error}.",
                "With --format auto it gets timm's format, which Transformers' Auto classes load too.",
            ) from error
        return FormatChoice(format="timm", reason=str(error))
    return choice


@cache
def _by_structure(shape: str) -> FormatChoice:
    blueprint = Blueprint.model_validate_json(shape)
    unmapped = f"hubship maps no Transformers class to timm's {timm_model.kind(blueprint.architecture)} models"
    try:
        require(timm_model.may_be(blueprint.architecture, families.known().values()), unmapped)
        family = families.of(model := timm_model.build(blueprint))
    except NotRepresentableError as error:
        return FormatChoice(format="timm", reason=str(error))
    reason = f"{family.transformers_class(model)} represents it exactly"
    return FormatChoice(format="transformers", reason=reason, family=family.name)


def _publishable(config: dict[str, Any]) -> dict[str, Any]:
    """Return a Transformers config without its local paths, in the configs of its parts too."""
    kept = local_paths.without({key: value for key, value in config.items() if not _NOT_KEPT.fullmatch(key)})
    parts = {key: value for key, value in kept.items() if "config" in key and isinstance(value, dict)}
    return kept | {key: _publishable(part) for key, part in parts.items()}


def _from_transformers(name: str, model: ModelFiles, outputs: int, asked: str) -> tuple[Blueprint, FormatChoice]:
    config = pretrained.config(model.folder)
    try:
        data = processor.for_timm(loading.preprocessing_settings(model)) | {"num_classes": outputs}
        if asked != "timm":
            processor.portable(data)
            own = _publishable(loading.config(model))
            kept = Blueprint(architecture=config.model_type, model_args=own | {"dtype": "float32"}, pretrained_cfg=data)
            return kept, FormatChoice(format="transformers", reason="it is in that format already")
        if not (family := families.known().get(config.model_type)):
            raise NotRepresentableError(f"hubship has key rules only for {', '.join(families.known())}")
        saved, ours = (config.architectures or [None])[0], family.classifier if outputs else family.backbone
        require(ours and saved in (ours, None), f"it is a {saved}, which has no counterpart there")
        return timm_equivalent.find(family, config.to_dict(), data), FormatChoice(
            format="timm", reason=_ASKED, family=family.name
        )
    except NotRepresentableError as error:
        raise InputError(
            f"{name} cannot be released exactly{' as a timm model' * (asked == 'timm')}: {error}.",
            "hubship converts only what it can prove equal. `evaluate` and `verify` take the model as it is.",
        ) from error
