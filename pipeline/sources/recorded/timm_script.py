"""Read the arguments of timm's `train.py`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import timm

from pipeline.models import timm_model
from pipeline.sources.recorded import arguments
from pipeline.sources.recorded.records import Obstacle, Recorded
from pipeline.training.checkpoint import Checkpoint

# Only the versions from before timm had tags have one of these arguments.
_BEFORE_TAGS = {"bn_tf", "apex_amp", "native_amp", "num_gpu"}
_FROM_THE_TAG = ("input_size", "crop_pct", "interpolation", "mean", "std")


def read(args: Mapping[str, Any], *, use_test_size: bool = False) -> Recorded:
    """Return the run's model and preprocessing. An argument that is null or empty stands for the model's default."""
    record = arguments.read(args)
    # The script gives its loader no `crop_mode`, so it crops the centre even for a tag that squashes.
    preprocessing = {"crop_mode": "center"} | _defaults(record.architecture or "", args, use_test_size)
    model_args = dict(record.model_args)
    if "bn_tf" in args and timm.is_model(name := record.architecture or ""):
        # These versions passed the batch norm's arguments to two families only.
        if timm_model.defining_module(name) not in ("efficientnet", "mobilenetv3"):
            model_args.pop("bn_eps", None)
        elif args["bn_tf"]:
            model_args.setdefault("bn_eps", 0.001)
    return record._replace(
        model_args=model_args,
        preprocessing=preprocessing | record.preprocessing,
        obstacles=(*record.obstacles, *_obstacles(args)),
    )


def split_batch_norms(args: Mapping[str, Any], saved: Checkpoint) -> Iterator[Obstacle]:
    """Yield an obstacle if the checkpoint still has the extra batch norms that `--split-bn` trains."""
    if args.get("split_bn") and any(".aux_bn." in key for tensors in saved.weights.values() for key in tensors):
        yield Obstacle(
            "The run was trained with split_bn, whose extra batch norms have no place in a release.",
            "Only training uses them. Save the checkpoint without the tensors that have `aux_bn` in their names.",
        )


def _defaults(name: str, args: Mapping[str, Any], use_test_size: bool) -> dict[str, Any]:
    """Return the preprocessing of the model's tag.

    An old version's default is one of today's tags, but not always the first, so only what they all share is certain.
    """
    tags = [name]
    if "." not in name and args.keys() & _BEFORE_TAGS:
        tags += timm.list_pretrained(f"{name}.*")
    candidates = []
    for tag in tags:
        with suppress(RuntimeError):  # timm raises this for an unknown tag.
            if cfg := timm.get_pretrained_cfg(tag):
                found = timm.data.resolve_data_config({}, cfg.to_dict(), use_test_size=use_test_size)
                sequences = {"input_size": found["input_size"][1:], "mean": found["mean"], "std": found["std"]}
                candidates.append(found | {key: list(value) for key, value in sequences.items()})
    shared = [key for key in _FROM_THE_TAG if candidates and all(c[key] == candidates[0][key] for c in candidates)]
    defaults = {key: candidates[0][key] for key in shared}
    # For another number of channels, timm's loader averages the three values if they are not one per channel.
    size = args.get("input_size")
    channels = args.get("in_chans") or (size[0] if isinstance(size, list | tuple) and len(size) == 3 else 3)
    for key in defaults.keys() & {"mean", "std"}:
        if len(values := defaults[key]) != channels:
            defaults[key] = [round(sum(values) / len(values), 6)] * channels
    return defaults


def _obstacles(args: Mapping[str, Any]) -> Iterator[Obstacle]:
    if args.get("naflex_loader"):
        yield Obstacle.in_pixels("naflex_loader, at a size that varies with each photo", "input_size", "crop_pct")
    if (mode := args.get("input_img_mode")) not in (None, "", "RGB", "L", "RGBA"):
        yield Obstacle(
            f"The run was trained with input_img_mode={mode!r}, and a release reads photos as RGB or gray.",
            "Train it with --input-img-mode RGB or L.",
        )
