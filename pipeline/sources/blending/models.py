"""A blend of two models in Transformers' or timm's format."""

import shutil
from pathlib import Path
from typing import Any

from pipeline.core.filenames import CONFIG, WEIGHTS
from pipeline.models import labels, loading, pretrained, steps, timm_folder
from pipeline.models.records import ModelFiles
from pipeline.sources.blending import mixing, tensors

# Entries of a Transformers config that only training or a reader looks at.
_NOT_COMPUTED_WITH = ("dtype", "_version", "_name_or_path", "id2label", "label2id", "_rate", "_prob", "_range")


def blend(a: ModelFiles, b: ModelFiles, alpha: float, out: Path) -> None:
    """`out` is an empty folder."""
    with loading.explained("One of the two cannot be read", "Give models in Transformers' or timm's format."):
        for one in (a, b):
            loading.require_plain(one)
        mixing.require_equal(_network(a), _network(b), "the {}")
        left, right = (loading.module(one).state_dict() if one.timm_name else loading.stored(one) for one in (a, b))
    timm_folder.write_weights(out / WEIGHTS, tensors.blend(left, right, alpha))
    main = mixing.heavier(a, b, alpha)
    if main.timm_name:
        names = labels.names_of(loading.labels_of(main))
        timm_folder.write_json(out / CONFIG, timm_folder.config(loading.blueprint(main), names))
    for name in (name for name in main.files if name.endswith(CONFIG)):
        shutil.copyfile(main.folder / name, out / name)


def _network(model: ModelFiles) -> dict[str, Any]:
    """All that must be the same. The crop and the filter may differ, and are the heavier parent's."""
    if loading.is_timm(model):
        blueprint = loading.blueprint(model)
        found = {"format": "timm", "architecture": blueprint.architecture.partition(".")[0]} | blueprint.model_args
    else:
        settings = pretrained.config(model.folder).to_dict()
        found = {"format": "transformers", "model_type": settings["model_type"]}
        found |= {key: value for key, value in settings.items() if not key.endswith(_NOT_COMPUTED_WITH)}
    if pixels := steps.read(loading.preprocessing_settings(model)):
        found |= {"mean": pixels.mean, "std": pixels.std}
    return found | {f"class {n}": name for n, name in enumerate(labels.names_of(loading.labels_of(model)))}
