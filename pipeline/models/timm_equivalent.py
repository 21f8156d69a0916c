"""The timm model that is the same network as a Transformers config describes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import timm

from pipeline.models import families, timm_model
from pipeline.models.families.family import Config, Family
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.records import Blueprint

_NOT_COMPUTED_WITH = {
    "drop_path_rate", "encoder_stride", "use_mask_token", "batch_norm_momentum", "layer_scale_init_value",
}  # fmt: skip
_ATTEMPTS = 12


def find(family: Family, config: Config, data: dict[str, Any]) -> Blueprint:
    """The nearest architecture in timm's registry, and the arguments that close the gap.

    `data` holds the head's size and the preprocessing, as entries of a `pretrained_cfg`.
    """
    config = json.loads(json.dumps(config))  # lists for tuples
    ranked = []
    for candidate in _candidates(family, data["num_classes"]):
        ranked.append(candidate)
        if not _gaps(candidate[1], config):
            break
    ranked.sort(key=lambda candidate: len(_gaps(candidate[1], config)))
    obstacles = []
    for architecture, own in ranked[:_ATTEMPTS]:
        has = family.arguments(own)
        wanted = {key: value for key, value in family.arguments(config).items() if value != has[key]}
        cfg = timm.get_pretrained_cfg(architecture).to_dict()
        kept = {key: cfg[key] for key in ("fixed_input_size", "first_conv", "classifier")}
        blueprint = Blueprint(architecture=architecture, model_args=wanted, pretrained_cfg=kept | data)
        # timm's builders refuse arguments in all these ways.
        with suppress(NotRepresentableError, TypeError, AssertionError, KeyError):
            built = family.config(timm_model.build(blueprint))
            if not (gaps := _gaps(built, config)):
                return blueprint
            obstacles.append((len(gaps), gaps[0], built[gaps[0]]))
    if not obstacles:
        raise NotRepresentableError(f"timm has no {family.title} of this shape")
    _, key, nearest = min(obstacles, key=lambda obstacle: obstacle[0])
    if key == "image_size":
        raise NotRepresentableError(f"it is built for {config[key]} pixels, and its processor gives {nearest}")
    raise NotRepresentableError(f"its {key} is {config.get(key)}, and timm's {family.title} has {nearest}")


def _candidates(family: Family, classes: int) -> Iterator[tuple[str, Config]]:
    """The plainest names first, since several architectures can be one network."""
    names = {tag.partition(".")[0] for tag in timm.list_pretrained()}
    for architecture in sorted(names, key=lambda name: (family.name.partition("_")[0] not in name, len(name), name)):
        if timm_model.may_belong_to(architecture, [family]):
            cfg = timm.get_pretrained_cfg(architecture)
            blueprint = Blueprint(architecture=architecture, pretrained_cfg=cfg.to_dict() | {"num_classes": classes})
            with suppress(NotRepresentableError):
                if families.of(model := timm_model.build(blueprint)) is family:
                    yield architecture, family.config(model)


def _gaps(ours: Config, theirs: Config) -> list[str]:
    return [key for key, value in ours.items() if key not in _NOT_COMPUTED_WITH and theirs.get(key, value) != value]
