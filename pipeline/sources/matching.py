"""Find the settings with which one architecture takes a checkpoint's tensors unchanged."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from timm.models import SwinTransformer

from pipeline.core import machine_failures
from pipeline.models import timm_model
from pipeline.models.records import Blueprint
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import adapting, inferring, torchvision_twins
from pipeline.sources.records import Assumption
from pipeline.training import fitting, mmpretrain_blocks, mmpretrain_names
from pipeline.training.checkpoint import Tensors

_KEPT = (*PREPROCESSING, "fixed_input_size", "first_conv", "classifier", "num_classes")
_SECONDS_FOR_SIZES = 2


class Match(NamedTuple):
    """A match is a model and the tensors under its names."""

    blueprint: Blueprint
    state: Tensors
    inferred: tuple[Assumption, ...]
    twin: str | None  # torchvision's name, if the tensors have that model's names


def match(tensors: Tensors, base: Blueprint, stated: dict[str, Any], *, try_sizes: bool = True) -> Match:
    """Return the model of this architecture that the tensors fit, or raise `MisfitError`.

    The arguments in `base` and the `stated` preprocessing hold. The tensors decide what those leave open.
    """
    cfg = {key: value for key, value in base.pretrained_cfg.items() if key in _KEPT}
    blueprint = base.model_copy(update={"pretrained_cfg": cfg})
    pads_first = mmpretrain_names.is_swin(tensors)
    if mmpretrain_blocks.is_either(tensors):
        _require_mmpretrains_padding(tensors, blueprint)
        blueprint = _with_arguments(blueprint, {"bn_eps": mmpretrain_blocks.BN_EPS})
    tensors = mmpretrain_names.translated(tensors)
    if twin := _twin(tensors, blueprint):
        tensors = torchvision_twins.translated(tensors, twin)
        blueprint = _with_arguments(blueprint, torchvision_twins.TWINS[twin].model_args)
        blueprint = adapting.with_preprocessing(blueprint, torchvision_twins.PREPROCESSING)
    blueprint = adapting.with_preprocessing(blueprint, stated)

    skeleton = timm_model.build(blueprint)
    if inferred := inferring.arguments(tensors, skeleton, blueprint.model_args):
        values = {found.setting.removeprefix(inferring.ARGUMENT): found.value for found in inferred}
        skeleton = _build(blueprint := _with_arguments(blueprint, values))
    size = inferring.input_size(tensors, skeleton)
    if size and "input_size" not in stated:
        blueprint, inferred = _with_side(blueprint, size.value), [*inferred, size]
    try:
        blueprint, state = _fit(tensors, blueprint)
    except fitting.MisfitError as error:
        if size and "input_size" in stated and _fits(tensors, _with_side(blueprint, size.value)):
            remedy = f"Its tensors are for {size.value} pixels. Set `configure.input_size` to that in a recipe."
            raise fitting.MisfitError(str(error), remedy) from None
        is_open = try_sizes and cfg.get("fixed_input_size") and not size and "input_size" not in stated
        if not is_open or error.remedy or not (size := _size_by_trial(tensors, blueprint)):
            raise
        blueprint, state = _fit(tensors, _with_side(blueprint, size.value))
        inferred.append(size)
    if twin or pads_first:
        _require_same_edges(blueprint, skeleton)
    return Match(blueprint, state, tuple(inferred), twin)


def _twin(tensors: Tensors, blueprint: Blueprint) -> str | None:
    """Return torchvision's name for the architecture, if the tensors' names are that model's rather than timm's."""
    if not (name := torchvision_twins.name_for(blueprint.architecture)):
        return None
    theirs = _share_of_names(tensors, torchvision_twins.skeleton(name))
    return name if theirs > 0.5 and theirs >= _share_of_names(tensors, timm_model.build(blueprint)) else None


def _share_of_names(tensors: Tensors, model: Any) -> float:
    """Return the share of the model's tensors that the checkpoint has a name for."""
    wanted = model.state_dict().keys()
    try:
        return len(fitting.rename_keys(tensors, model).keys() & wanted) / len(wanted)
    except fitting.MisfitError as error:
        return 1 if error.remedy else 0  # A remedy means that the backbone fits, and the head does not.


def _fit(tensors: Tensors, blueprint: Blueprint) -> tuple[Blueprint, Tensors]:
    """Return the blueprint with the tensors' head size and input channels, and the state dict for it."""
    cfg, skeleton = blueprint.pretrained_cfg, _build(blueprint)
    renamed, expected = fitting.rename_keys(tensors, skeleton), skeleton.state_dict()
    first, head = (f"{adapting.layers(cfg, role)[0]}.weight" for role in ("first_conv", "classifier"))
    channels = cfg["input_size"][0]
    if first in renamed and first in expected and renamed[first].ndim == expected[first].ndim:
        channels = blueprint.model_args.get("in_chans", channels) * renamed[first].shape[1] // expected[first].shape[1]
    classes = len(renamed[head]) if head in renamed and renamed[head].ndim else 0
    blueprint = adapting.with_classes(adapting.with_channels(blueprint, channels), classes)
    return blueprint, fitting.fit_strictly(tensors, _build(blueprint))


def _fits(tensors: Tensors, blueprint: Blueprint) -> bool:
    with suppress(fitting.MisfitError):
        return bool(_fit(tensors, blueprint))
    return False


def _size_by_trial(tensors: Tensors, blueprint: Blueprint) -> Assumption | None:
    """Return an input size at which the tensors fit, for a model whose shapes depend on that in a way of its own."""
    deadline = time.thread_time() + _SECONDS_FOR_SIZES
    usual = blueprint.pretrained_cfg["input_size"][-1]
    for side in sorted(range(32, 1025, 16), key=lambda side: (side % 32, abs(side - usual))):
        if _fits(tensors, _with_side(blueprint, side)):
            is_alone = not any(_fits(tensors, _with_side(blueprint, side + step)) for step in (-32, -16, 16, 32))
            evidence = "its tensors have the shapes of this size, and of none near it" if is_alone else None
            return Assumption(setting=inferring.INPUT_SIZE, value=side, evidence=evidence)
        if time.thread_time() > deadline:
            break
    return None


def _require_mmpretrains_padding(tensors: Tensors, blueprint: Blueprint) -> None:
    """Refuse an architecture that has the same tensors as mmpretrain's network, but pads in another way."""
    wanted = "tf_efficientnet_" if mmpretrain_blocks.is_efficientnet(tensors) else "mobilenetv3_"
    if not blueprint.architecture.startswith(wanted):
        raise fitting.MisfitError("mmpretrain's network pads otherwise", f"Give an --arch that starts with {wanted!r}.")


def _require_same_edges(blueprint: Blueprint, model: Any) -> None:
    """Refuse the input sizes at which timm's VGG and Swin differ from torchvision's and mmpretrain's."""
    sides = blueprint.pretrained_cfg["input_size"][1:]
    if blueprint.architecture.startswith("vgg") and any(side // 32 != 7 for side in sides):
        raise fitting.MisfitError("timm's VGG pools otherwise at this input size", "Release it at 224 pixels.")
    if isinstance(model, SwinTransformer):
        step = model.layers[0].blocks[0].window_size[0] * model.feature_info[-1]["reduction"]
        if any(side % step for side in sides):
            remedy = f"Release it at a multiple of {step} pixels."
            raise fitting.MisfitError("timm's Swin pads its windows otherwise at this input size", remedy)


def _build(blueprint: Blueprint) -> Any:
    """Return the model without weights, or raise `MisfitError` if timm cannot build what the tensors suggest."""
    try:
        return timm_model.build(blueprint)
    except Exception as error:  # A constructor rejects a value with any type of exception.
        machine_failures.raise_if_machine_failure(error)
        raise fitting.MisfitError(f"timm cannot build it for these tensors ({error!s:.200})") from None


def _with_arguments(blueprint: Blueprint, defaults: dict[str, Any]) -> Blueprint:
    return blueprint.model_copy(update={"model_args": defaults | blueprint.model_args})


def _with_side(blueprint: Blueprint, side: int) -> Blueprint:
    arguments = {key: value for key, value in blueprint.model_args.items() if key != "img_size"}
    return adapting.with_preprocessing(
        blueprint.model_copy(update={"model_args": arguments}), {"input_size": [side] * 2}
    )
