"""Restates a Transformers model's own image processor with every field written out, and proves that on probe images."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.core.filenames import PROCESSOR
from pipeline.models import preprocessing, pretrained, probes, processor
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.folders.base import ModelFolder, processed_by

_UNDERSTOOD = {
    "image_processor_type", "feature_extractor_type", "processor_class", "do_convert_rgb", "do_resize", "size",
    "resample", "do_center_crop", "crop_size", "do_rescale", "rescale_factor", "rescale_offset", "do_normalize",
    "image_mean", "image_std", "include_top", "do_flip_channel_order", "data_format", "default_to_square",
}  # fmt: skip


def restated(folder: ModelFolder) -> dict[str, Any]:
    """Return a `preprocessor_config.json` that gives the pixels of the folder's processor.

    Raise `NotRepresentableError`, with the settings that may be the cause, if the steps that a card states do not.
    """
    settings = folder.preprocessing_settings()
    if steps := preprocessing.read(settings):
        written = processor.of_steps(steps)
        # In the processor's own units the sums round alike, which matters for values as large as 255.
        factor, mean, std = preprocessing.arithmetic(settings)
        written |= {"rescale_factor": factor, "image_mean": list(mean), "image_std": list(std)}
        if _gives_the_same_pixels(written, folder):
            return written
    named = {key: settings.get(key) for key in ("do_resize", "size", "do_center_crop")}
    named |= {key: value for key, value in settings.items() if value and key not in _UNDERSTOOD and key[0] != "_"}
    listed = ", ".join(f"{key}={value!r:.60}" for key, value in named.items())
    raise NotRepresentableError(
        f"its {settings.get('image_processor_type')} does something else than resize, crop and normalise ({listed})"
    )


def _gives_the_same_pixels(written: Mapping[str, Any], folder: ModelFolder) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, PROCESSOR).write_text(json.dumps(written), encoding="utf-8")
        ours = processed_by(pretrained.processor(Path(scratch)), folder.channels)
    theirs = folder.transform()
    images = (probes.image(*size) for size in ((500, 375), (333, 500), (400, 40)))
    pairs = ((ours(image), theirs(image)) for image in images)
    return all(a.shape == b.shape and (a - b).abs().max() <= probes.PIXEL_TOLERANCE for a, b in pairs)
