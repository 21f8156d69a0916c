"""Describes a model from its settings, and chooses the format of its release. It needs no weights."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from pipeline import tasks
from pipeline.core.errors import InputError
from pipeline.core.library_errors import explained
from pipeline.models import (
    families,
    folders,
    labels,
    local_paths,
    own_processor,
    pretrained,
    processor,
    timm_equivalent,
    timm_model,
)
from pipeline.models.families.structure import NotRepresentableError, require
from pipeline.models.folders.base import ModelFolder
from pipeline.models.folders.timm_format import TimmFolder, TimmTag
from pipeline.models.records import Blueprint, Description, FormatChoice, ModelFiles
from pipeline.recipe import Configure
from pipeline.recipe.values import NO_LABELS, GivenLabels
from pipeline.tasks.base import Labels

_ASKED = "that format was asked for"
# These entries of a config say where the model was loaded from, or would send a consumer to code elsewhere.
_NOT_KEPT = re.compile(
    r"_.*|name_or_path|auto_map|custom_pipelines|attn_implementation|torch_dtype|transformers_version"
)


def format_of_tag(name: str, settings: Configure) -> FormatChoice:
    """Choose the format of a timm tag from timm's registry alone."""
    tag = TimmTag(ModelFiles.of_tag(name, settings.resolution), {})
    return _choose(name, tag.blueprint, tag.labels(), settings.format, is_tag=True)


def describe(
    name: str,
    model: ModelFiles,
    settings: Configure,
    given: GivenLabels = None,
    *,
    is_classifier: bool = False,
) -> Description:
    """Describe the model called `name`, of which `model` need hold only the JSON files.

    `given` is what `--labels` stands for. With `is_classifier`, a head is known to classify even if it has no names.
    """
    with explained(f"{name} cannot be read as a model"):
        folder = folders.of(model.model_copy(update={"resolution": settings.resolution}))
        folder.require_safe()
        # An unnamed head in timm's format may be a projection, while Transformers' class says that it classifies.
        is_classifier = is_classifier or folder.format == "transformers" or folder.outputs == 1 or bool(settings.task)
        head = _labels(folder, given, is_classifier=is_classifier and settings.task != "embedding")
        head = tasks.with_stated(Labels(outputs=folder.projection) if folder.projection else head, settings.task)
        if not isinstance(folder, TimmFolder):
            blueprint, choice = _from_transformers(name, folder, settings.format)
        elif model.timm_name and not given and head.are_known == folder.labels().are_known:
            # This agrees with `list`, whatever names the tag's repo carries.
            blueprint, choice = folder.blueprint, format_of_tag(name, settings)
        else:
            blueprint, choice = folder.blueprint, _choose(name, folder.blueprint, head, settings.format)
    if choice.format == "transformers" and head.outputs and not head.are_known:
        head = head.model_copy(update={"projects": True})
    return Description(
        **dict(choice), library=folder.format, resolution=settings.resolution, blueprint=blueprint, labels=head
    )


def _labels(folder: ModelFolder, given: GivenLabels, *, is_classifier: bool) -> Labels:
    """Return the model's labels, with placeholders where they were asked for or where a classifier has no names."""
    found = folder.labels(given)
    if found.outputs and (given == NO_LABELS or (is_classifier and not found.are_known)):
        names = tuple(labels.placeholders(found.outputs))
        return Labels(outputs=found.outputs, names=names, placeholders=True, independent=found.independent)
    return found


def _choose(name: str, blueprint: Blueprint, head: Labels, asked: str, *, is_tag: bool = False) -> FormatChoice:
    """Give a timm model Transformers' format if that is exact and timm's was not asked for."""
    if asked == "timm":
        return FormatChoice(format="timm", reason=_ASKED)
    # Only these entries decide the structure, so most tags share their answer with others.
    cfg = {key: blueprint.pretrained_cfg.get(key) for key in ("input_size", "fixed_input_size", "first_conv")}
    structure = blueprint.model_copy(update={"pretrained_cfg": cfg | {"num_classes": min(head.outputs, 1)}})
    choice = _by_structure(structure.model_dump_json())
    try:
        require(choice.family, choice.reason)
        projects = families.known()[str(choice.family)].projects
        require(not (projects and head.are_known), "it classifies the class token, and Transformers' CLIP the patches")
        # Transformers' projection has no bias. That of a tag is zero, and that of another model may have been trained.
        may_project = projects and (is_tag or asked == "transformers")
        require(head.are_known or not head.outputs or may_project, f"its {head.outputs:,} outputs are no known classes")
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
def _by_structure(blueprint_json: str) -> FormatChoice:
    blueprint = Blueprint.model_validate_json(blueprint_json)
    module = timm_model.defining_module(blueprint.architecture)
    try:
        unmapped = f"hubship maps no Transformers class to timm's {module} models"
        require(timm_model.may_belong_to(blueprint.architecture, families.known().values()), unmapped)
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


def _require_size(name: str, config: Any, cfg: dict[str, Any], classes: int) -> None:
    """Refuse a model that takes only its config's size, if its processor gives another."""
    channels, *given = cfg["input_size"]
    if not (built := pretrained.image_size(config)) or built == tuple(given):
        return
    skeleton = pretrained.skeleton(config, tasks.of(Labels(outputs=classes)).auto_class)

    def failure(size: Sequence[int]) -> str | None:
        try:
            skeleton(torch.empty(1, channels, *size, device="meta"))
        except (ValueError, RuntimeError) as error:
            return str(error)
        return None

    # Code that looks at values fails at every size here, since the meta device has none.
    if (at_given := failure(given)) and at_given != failure(built):
        raise InputError(
            "{} is built for {}x{} pixels, and its processor gives {}x{}.".format(name, *built, *given),
            "`pipeline()` cannot pass interpolate_pos_encoding. Resize the position embeddings and save the model "
            "with that image_size, or set `configure.input_size` to the size that it is built for.",
        )


def _from_transformers(name: str, folder: ModelFolder, asked: str) -> tuple[Blueprint, FormatChoice]:
    """Keep a Transformers model in its class, or find its equivalent in timm if that format was asked for."""
    config = pretrained.config(folder.path)
    try:
        written = own_processor.restated(folder)
        to_cfg = processor.for_timm_alone if asked == "timm" else processor.for_timm
        cfg = to_cfg(written) | {"num_classes": folder.outputs or folder.projection}
        if asked != "timm":
            _require_size(name, config, cfg, folder.outputs)
            cfg["processor"] = written
            settings = _publishable(folder.config) | {"dtype": "float32"}
            kept = Blueprint(architecture=config.model_type, model_args=settings, pretrained_cfg=cfg)
            return kept, FormatChoice(format="transformers", reason="it is in that format already")
        if not (family := families.known().get(config.model_type)):
            raise NotRepresentableError(f"hubship has key rules only for {', '.join(families.known())}")
        saved = (config.architectures or [None])[0]
        mapped = family.classifier if cfg["num_classes"] else family.backbone
        require(mapped and saved in (mapped, None), f"it is a {saved}, which has no counterpart there")
        choice = FormatChoice(format="timm", reason=_ASKED, family=family.name)
        return timm_equivalent.find(family, config.to_dict(), cfg), choice
    except NotRepresentableError as error:
        raise InputError(
            f"{name} cannot be released exactly{' as a timm model' if asked == 'timm' else ''}: {error}.",
            "hubship converts only what it can prove equal. `evaluate` and `verify` take the model as it is.",
        ) from error
