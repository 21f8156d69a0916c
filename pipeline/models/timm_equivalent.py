"""Find the timm model that is the same network as the one that a Transformers config describes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import timm

from pipeline.models import families, timm_model
from pipeline.models.families.family import Config, Family
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.records import Blueprint

# These config keys have no effect on inference.
_IGNORED_KEYS = {
    "drop_path_rate", "encoder_stride", "use_mask_token", "batch_norm_momentum", "layer_scale_init_value",
}  # fmt: skip
_MAX_ATTEMPTS = 12


def find(family: Family, config: Config, data: dict[str, Any]) -> Blueprint:
    """Return the nearest architecture in timm's registry, with the arguments that make it match `config`.

    `data` holds the head's size and the preprocessing, as entries of a `pretrained_cfg`. If no architecture can match,
    raise `NotRepresentableError` with a difference of the closest one.
    """
    config = json.loads(json.dumps(config))  # This turns tuples into lists, so that they compare equal.
    ranked = []
    for candidate in _candidates(family, data["num_classes"]):
        ranked.append(candidate)
        if not _differing_keys(candidate[1], config):
            break
    ranked.sort(key=lambda candidate: len(_differing_keys(candidate[1], config)))
    near_misses = []
    for architecture, candidate_config in ranked[:_MAX_ATTEMPTS]:
        defaults = family.arguments(candidate_config)
        overrides = {key: value for key, value in family.arguments(config).items() if value != defaults[key]}
        cfg = timm.get_pretrained_cfg(architecture).to_dict()
        kept = {key: cfg[key] for key in ("fixed_input_size", "first_conv", "classifier")}
        blueprint = Blueprint(architecture=architecture, model_args=overrides, pretrained_cfg=kept | data)
        # timm's builders reject an argument with any of these errors.
        with suppress(NotRepresentableError, TypeError, AssertionError, KeyError):
            built = family.config(timm_model.build(blueprint))
            if not (differing := _differing_keys(built, config)):
                return blueprint
            near_misses.append((len(differing), differing[0], built[differing[0]]))
    if not near_misses:
        raise NotRepresentableError(f"timm has no {family.title} of this shape")
    _, key, nearest = min(near_misses, key=lambda miss: miss[0])
    if key == "image_size":
        raise NotRepresentableError(f"it is built for {config[key]} pixels, and its processor gives {nearest}")
    raise NotRepresentableError(f"its {key} is {config.get(key)}, and timm's {family.title} has {nearest}")


def _candidates(family: Family, classes: int) -> Iterator[tuple[str, Config]]:
    """Yield each of timm's architectures in the family, with its config in Transformers' terms.

    Several architectures can be the same network, so the plainest names come first.
    """
    names = {tag.partition(".")[0] for tag in timm.list_pretrained()}
    for architecture in sorted(names, key=lambda name: (family.name.partition("_")[0] not in name, len(name), name)):
        if timm_model.may_belong_to(architecture, [family]):
            cfg = timm.get_pretrained_cfg(architecture)
            blueprint = Blueprint(architecture=architecture, pretrained_cfg=cfg.to_dict() | {"num_classes": classes})
            with suppress(NotRepresentableError):
                if families.of(model := timm_model.build(blueprint)) is family and family.is_general(model):
                    yield architecture, family.config(model)


def _differing_keys(candidate: Config, target: Config) -> list[str]:
    """Return the keys that affect inference and that both configs set, to different values."""
    return [key for key, value in candidate.items() if key not in _IGNORED_KEYS and target.get(key, value) != value]
