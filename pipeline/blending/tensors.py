"""A blend of two checkpoints, or of two models in Transformers' or timm's format."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pipeline.blending import mixing
from pipeline.families.rules import same_bits
from pipeline.models import labels, pretrained, steps
from pipeline.records import CONFIG, WEIGHTS, Model
from pipeline.sources import loading, recorded, timm_folder
from pipeline.training import checkpoint
from pipeline.training.checkpoint import Checkpoint, Tensors
from pipeline.training.run_folder import Run

# Entries of a Transformers config that only training or a reader looks at.
_NOT_COMPUTED_WITH = ("dtype", "_version", "_name_or_path", "id2label", "label2id", "_rate", "_prob", "_range")


def states(a: Mapping[str, torch.Tensor], b: Mapping[str, torch.Tensor], alpha: float) -> Tensors:
    ours, theirs = ({key: tuple(tensor.shape) for key, tensor in side.items()} for side in (a, b))
    mixing.require_equal(ours, theirs, "the shape of {}")
    return {key: _mixed(key, tensor, b[key], alpha) for key, tensor in a.items()}


def _mixed(key: str, a: torch.Tensor, b: torch.Tensor, alpha: float) -> torch.Tensor:
    if any(t.element_size() == 1 and t.dtype != torch.bool for t in (a, b)):
        mixing.refuse(f"{key} is in 8 bits, with scales that hold for its own weights only")
    if a.dtype == b.dtype and same_bits(a, b):
        return a.clone()
    if not (a.is_floating_point() and b.is_floating_point()):
        if not key.endswith("num_batches_tracked"):
            mixing.refuse(f"{key} holds whole numbers that differ")
        return mixing.heavier(a, b, alpha).clone()
    exact = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
    mixed: torch.Tensor = mixing.mix(a.to(exact), b.to(exact), alpha)
    return mixed.to(a.dtype if a.dtype == b.dtype else exact, copy=True)


def checkpoints(a: Path, b: Path, alpha: float, out: Path) -> list[str]:
    """Raw with raw and EMA with EMA weights. Returns notes."""
    saved = [checkpoint.read(path) for path in (a, b)]
    about = [_about(one, path) for one, path in zip(saved, (a, b), strict=True)]
    _require_same_network(*about)
    left, right = (one.weights for one in saved)
    if len(left) == len(right) == 1 and left.keys() != right.keys():  # neither leaves a choice
        left, right = {"raw": next(iter(left.values()))}, {"raw": next(iter(right.values()))}
    mixed = {kind: states(left[kind], right[kind], alpha) for kind in left if kind in right}
    notes = [f"Only one of the two has {kind} weights, so those are left out." for kind in left.keys() ^ right.keys()]
    if out.suffix.lower() == ".safetensors":
        kind = next(iter(mixed))
        timm_folder.write_weights(out, mixed[kind])
        if len(mixed) > 1 or any(about[0].values()):
            notes.append(f"A .safetensors holds the {kind} tensors alone. A .pth keeps the run's settings too.")
        return notes
    keys = {"raw": "state_dict", "ema": "state_dict_ema"}
    kept = {key: value for key, value in mixing.heavier(about[0], about[1], alpha).items() if value}
    with out.open("wb") as stream:
        torch.save({keys[kind]: state for kind, state in mixed.items()} | kept, stream)
    return notes


def _about(saved: Checkpoint, path: Path) -> dict[str, dict[str, Any]]:
    """What a release of it goes by. Its step is left out, since no score of a parent holds for the blend."""
    settings, meta = Run.around(path).settings | saved.settings, saved.field("meta") or {}
    return {
        "args": {key: value for key, value in settings.items() if value is not None},
        "meta": {key: meta[key] for key in ("cfg", "config", "dataset_meta", "CLASSES") if key in meta},
    }


def _require_same_network(*about: dict[str, dict[str, Any]]) -> None:
    """In whatever both record."""
    sides = []
    for one in about:
        with loading.explained("The settings recorded with a checkpoint cannot be used", "Correct the run's config."):
            record = recorded.read(one["args"], one["meta"])
        stated: dict[str, Any] = {key: list(record.preprocessing.get(key) or ()) for key in ("mean", "std")}
        stated |= {f"class {n}": name for n, name in enumerate(recorded.classes(one["meta"]))}
        sides.append({key: value for key, value in (stated | {"architecture": _bare(record)}).items() if value})
    a, b = ({key: value for key, value in side.items() if all(key in other for other in sides)} for side in sides)
    mixing.require_equal(a, b, "the {}")


def _bare(record: recorded.Recorded) -> str:
    return (record.architecture or "").partition(".")[0]


def models(a: Model, b: Model, alpha: float, out: Path) -> None:
    """`out` is an empty folder."""
    with loading.explained("One of the two cannot be read", "Give models in Transformers' or timm's format."):
        for one in (a, b):
            loading.require_plain(one)
        mixing.require_equal(_network(a), _network(b), "the {}")
        left, right = (loading.module(one).state_dict() if one.timm_name else loading.stored(one) for one in (a, b))
    timm_folder.write_weights(out / WEIGHTS, states(left, right, alpha))
    main = mixing.heavier(a, b, alpha)
    if main.timm_name:
        names = labels.names_of(loading.labels_of(main))
        timm_folder.write_json(out / CONFIG, timm_folder.config(loading.blueprint(main), names))
    for name in (name for name in main.files if name.endswith(CONFIG)):
        shutil.copyfile(main.folder / name, out / name)


def _network(model: Model) -> dict[str, Any]:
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
