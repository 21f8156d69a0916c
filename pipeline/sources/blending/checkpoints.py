"""Blend two checkpoints. timm is imported only to judge their settings, since that doubles the time taken."""

from pathlib import Path
from typing import Any

from pipeline.core.library_errors import explained
from pipeline.formats.tensors import save_checkpoint, save_safetensors
from pipeline.sources.blending import mixing, tensors
from pipeline.training import checkpoint, saved_classes
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.run_folder import Run


def blend(a: Path, b: Path, alpha: float, out: Path) -> list[str]:
    """Write the blend of two checkpoints to `out`, and return notes for the user.

    Raw weights are blended with raw weights, and EMA weights with EMA weights.
    """
    saved = [checkpoint.read(path) for path in (a, b)]
    settings = [_recorded_settings(parent, path) for parent, path in zip(saved, (a, b), strict=True)]
    if settings[0] != settings[1]:
        _require_same_network(*settings)
    left, right = (parent.weights for parent in saved)
    if len(left) == len(right) == 1 and left.keys() != right.keys():  # Each has just one kind, so pair those.
        left, right = {"raw": next(iter(left.values()))}, {"raw": next(iter(right.values()))}
    mixed = {kind: tensors.blend(left[kind], right[kind], alpha) for kind in left if kind in right}
    notes = [f"Only one of the two has {kind} weights, so those are left out." for kind in left.keys() ^ right.keys()]
    if out.suffix.lower() == ".safetensors":
        kind = next(iter(mixed))
        save_safetensors(out, mixed[kind])
        if len(mixed) > 1 or any(settings[0].values()):
            notes.append(f"A .safetensors holds the {kind} tensors alone. A .pth keeps the run's settings too.")
        return notes
    keys = {"raw": "state_dict", "ema": "state_dict_ema"}
    kept = {key: value for key, value in mixing.heavier(settings[0], settings[1], alpha).items() if value}
    save_checkpoint(out, {keys[kind]: state for kind, state in mixed.items()} | kept)
    return notes


def _recorded_settings(saved: Checkpoint, path: Path) -> dict[str, Any]:
    """Return the settings that a release of this checkpoint would use, as the entries of a checkpoint.

    Its step is left out, since a parent's score does not hold for the blend.
    """
    run, settings, meta = Run.around(path), saved.settings, saved.field("meta") or {}
    with explained(f"The settings recorded with {saved.name} cannot be used", "Correct the run's config."):
        if run.settings or saved.field("datamodule_hyper_parameters"):
            from pipeline.sources.recorded import belonging

            settings = belonging.settings_of(saved, run)[0]
        return {
            # Other null arguments stay, since they show which script wrote them.
            "args": {key: value for key, value in settings.items() if key != "arch" or value is not None},
            "meta": {key: meta[key] for key in ("cfg", "config", "dataset_meta", *saved_classes.KEYS) if key in meta},
            "class_names": saved_classes.find({key: saved.field(key) for key in saved_classes.KEYS}),
        }


def _require_same_network(*parents: dict[str, Any]) -> None:
    """Raise if the parents differ in their network, mean, std or classes, where both record them."""
    from pipeline.sources import recorded

    sides = []
    for parent in parents:
        with explained("The settings recorded with a checkpoint cannot be used", "Correct the run's config."):
            record = recorded.read(parent["args"], parent["meta"])
        stated: dict[str, Any] = {key: list(record.preprocessing.get(key) or ()) for key in ("mean", "std")}
        stated |= {f"class {n}": name for n, name in enumerate(parent["class_names"] or record.class_names)}
        stated["architecture"] = (record.architecture or "").partition(".")[0]
        stated |= {f"argument {key}": value for key, value in record.model_args.items() if "drop" not in key}
        # The blend keeps one parent's settings, which would hide a network or a BGR order that only the other has.
        causes = [found.cause for found in record.obstacles if not found.replaced_by]
        if causes or record.architecture:
            stated["obstacle to a release"] = next(iter(causes), "none")
        sides.append({key: value for key, value in stated.items() if value})
    a, b = ({key: value for key, value in side.items() if all(key in other for other in sides)} for side in sides)
    mixing.require_equal(a, b, "the {}")
