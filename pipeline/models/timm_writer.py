"""Write a model folder in timm's format that Transformers can load too."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import infer_imagenet_subset

from pipeline.core.errors import CheckError
from pipeline.core.filenames import CONFIG, WEIGHTS
from pipeline.core.files import File
from pipeline.formats.tensors import in_fp32, require_finite, same_bits, save_safetensors
from pipeline.models import config_names, labels, timm_model
from pipeline.models.records import Blueprint, ModelFiles


def config(blueprint: Blueprint, names: Sequence[str], *, independent: bool | None = None) -> dict[str, Any]:
    """Return the `config.json` from which both timm and Transformers build this model. `names` are its classes'."""
    cfg, model_args = blueprint.pretrained_cfg, dict(blueprint.model_args)
    # Transformers builds the model without `pretrained_cfg`, and so for the size of the architecture's default tag.
    default = timm.get_pretrained_cfg(blueprint.architecture)
    if cfg.get("fixed_input_size") and not (default and list(default.input_size[1:]) == cfg["input_size"][1:]):
        model_args.setdefault("img_size", cfg["input_size"][1:])
    if not names and infer_imagenet_subset(cfg):  # Otherwise both libraries would assume ImageNet's classes.
        names = labels.placeholders(cfg["num_classes"])
    model_args.pop("num_classes", None)  # Transformers passes its own, and would raise
    model, architecture = timm_model.build(blueprint), blueprint.architecture
    if default and cfg.get("tag") not in (None, default.tag):  # A few builders' shapes depend on the tag.
        as_default = default.to_dict() | {"num_classes": cfg["num_classes"]}
        untagged = timm_model.build(
            Blueprint(architecture=architecture, model_args=model_args, pretrained_cfg=as_default)
        )
        if _shapes(untagged) != _shapes(model):
            architecture += f".{cfg['tag']}"
    return {
        "model_type": "timm_wrapper",
        "architecture": architecture,
        "num_classes": cfg["num_classes"],
        "num_features": model.num_features,
        **({"model_args": model_args} if model_args else {}),
        "pretrained_cfg": cfg,
        **({"label_names": list(names[-cfg["num_classes"] :])} if names else {}),
        **({config_names.NEGATIVE: names[0]} if len(names) > cfg["num_classes"] else {}),
        **(
            {}
            if independent is None or cfg["num_classes"] < 2
            else {"problem_type": config_names.PROBLEM_TYPES[independent]}
        ),
    }


def _shapes(model: Any) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in model.state_dict().items()}


def write(
    folder: Path,
    blueprint: Blueprint,
    names: Sequence[str],
    state: Mapping[str, torch.Tensor],
    *,
    independent: bool | None = None,
) -> ModelFiles:
    """Write a model folder, and prove that timm loads `state` from it unchanged.

    The stages take the folder as their reference, so nothing later would notice a difference.
    """
    require_finite(state)
    fp32_state = in_fp32(state)
    write_json(folder / CONFIG, config(blueprint, names, independent=independent))
    save_safetensors(folder / WEIGHTS, fp32_state)
    loaded = timm_model.load_folder(folder).state_dict()
    if changed := [key for key, tensor in fp32_state.items() if not same_bits(tensor, loaded[key].to(tensor.dtype))]:
        raise CheckError(f"timm changes {changed[0]} as it loads these weights.", "Check the input size and --arch.")
    return _files_in(folder)


def move(
    written: Path, folder: Path, blueprint: Blueprint, names: Sequence[str], *, independent: bool | None = None
) -> ModelFiles:
    """Move a model that `write` has proven to another folder of the same disk, and give it other labels."""
    write_json(folder / CONFIG, config(blueprint, names, independent=independent))
    (written / WEIGHTS).rename(folder / WEIGHTS)
    return _files_in(folder)


def _files_in(folder: Path) -> ModelFiles:
    return ModelFiles(folder=folder, files={name: File.at(folder / name) for name in (CONFIG, WEIGHTS)})


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    """Write a JSON file with the same bytes on every system."""
    path.write_bytes(json.dumps(document, indent=2).encode() + b"\n")
