"""Read the config that mmpretrain, or its predecessor mmcls, saves in a checkpoint."""

from contextlib import suppress
from typing import Any

from pipeline.sources.recorded import openmmlab_config, openmmlab_networks, openmmlab_pixels
from pipeline.sources.recorded.records import Obstacle, Recorded


def read(saved: Any) -> Recorded:
    """Return the network and the preprocessing in a config, which is a text or the dict that it stands for."""
    try:
        config = _parsed(saved)
    except (SyntaxError, ValueError, RecursionError) as error:
        cause = f"The config in the checkpoint's `meta` cannot be read: {error}."
        return Recorded(None, {}, {}, obstacles=(Obstacle(cause, "Put the run's dumped config in `meta['cfg']`."),))
    pixels = openmmlab_pixels.read(config)
    model = config.get("model")
    size = pixels.preprocessing.get("input_size")
    return openmmlab_networks.read(model if isinstance(model, dict) else {}, size).updated(pixels)


def annotation_file(saved: Any) -> str | None:
    """Return the file that gave the training photos their classes, if the config names one."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return openmmlab_pixels.dataset_of(_parsed(saved), "train").get("ann_file")
    return None


def _parsed(saved: Any) -> dict[str, Any]:
    """Return a config's entries. A dict goes through its text too, so that both forms give the same types."""
    text = saved if isinstance(saved, str) else "\n".join(f"{key} = {value!r}" for key, value in saved.items())
    return openmmlab_config.parse(text)
