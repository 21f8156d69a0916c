"""Blend two models in Transformers' or timm's format."""

import shutil
from pathlib import Path
from typing import Any

from pipeline.core.filenames import CONFIG, WEIGHTS
from pipeline.core.library_errors import explained
from pipeline.formats.tensors import save_safetensors
from pipeline.models import folders, labels, preprocessing, timm_writer
from pipeline.models.folders.timm_format import TimmTag
from pipeline.models.records import ModelFiles
from pipeline.sources.blending import mixing, tensors


def blend(a: ModelFiles, b: ModelFiles, alpha: float, out: Path) -> None:
    """Create the folder `out` with the blended weights and the settings of the heavier parent."""
    with explained("One of the two models cannot be read"):
        first, second = folders.of(a), folders.of(b)
        first.require_safe()
        second.require_safe()
        mixing.require_equal(_what_must_match(first), _what_must_match(second), "the {}")
        left, right = first.stored_tensors(), second.stored_tensors()
    out.mkdir()
    save_safetensors(out / WEIGHTS, tensors.blend(left, right, alpha))
    heavier = mixing.heavier(first, second, alpha)
    if isinstance(heavier, TimmTag):
        timm_writer.write_json(out / CONFIG, timm_writer.config(heavier.blueprint, labels.names_of(heavier.labels())))
    for name in heavier.model.files:
        if name.endswith(CONFIG):  # This includes the processor's config.
            shutil.copyfile(heavier.path / name, out / name)


def _what_must_match(folder: folders.ModelFolder) -> dict[str, Any]:
    """Return the network, the normalisation and the classes. The crop and the filter may differ between parents."""
    settings = {"format": folder.format} | folder.network_settings()
    if steps := preprocessing.read(folder.preprocessing_settings()):
        settings |= {"mean": steps.mean, "std": steps.std}
    return settings | {f"class {n}": name for n, name in enumerate(labels.names_of(folder.labels()))}
