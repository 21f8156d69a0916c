"""A pretrained model from timm's registry."""

import difflib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.data import infer_imagenet_subset

from pipeline import families
from pipeline.errors import InputError
from pipeline.families.family import NotRepresentableError, require
from pipeline.models import processor
from pipeline.records import TimmTag


def lookup(typed: str) -> tuple[str, Any]:
    """The tag that a bare or tagged name stands for, and its entry in the registry. Downloads nothing."""
    name = typed.strip().lower().removeprefix("hf-hub:").removeprefix("timm/")
    tags = timm.list_pretrained()
    bare = sorted({tag.partition(".")[0] for tag in tags})
    if name not in tags and name not in bare:
        raise _unknown(typed, name, tags, bare)
    cfg = timm.get_pretrained_cfg(name)
    return f"{cfg.architecture}.{cfg.tag}" if cfg.tag else name, cfg


def matching(pattern: str) -> list[str]:
    """The tags that fit a glob, or whose architecture does."""
    glob = pattern.strip().lower().removeprefix("timm/")
    tags = timm.list_pretrained()
    if found := [tag for tag in tags if fnmatchcase(tag, glob) or fnmatchcase(tag.partition(".")[0], glob)]:
        return found
    raise InputError(
        f"No pretrained model of timm {timm.__version__} fits {pattern!r}.", "Try a wider one, as in 'swin_*'."
    )


def resolve(typed: str) -> TimmTag:
    """The tag that a name stands for, if it can be released."""
    name, cfg = lookup(typed)
    try:
        model = skeleton(name)
        families.of(model)
        processor.preprocessing(model.pretrained_cfg)
        label_set = infer_imagenet_subset(model)  # timm's own rule for the models in its registry
        require(label_set is not None, f"timm knows no ImageNet label set with {model.num_classes} classes")
    except NotRepresentableError as error:
        raise InputError(
            f"{name} cannot be released as a Transformers model: {error}.",
            "Choose a swin_tiny, swin_small, swin_base or swin_large tag.",
        ) from error
    return TimmTag(name=name, repo=cfg.hf_hub_id, license=cfg.license, label_set=label_set)


def _unknown(typed: str, name: str, tags: list[str], bare: list[str]) -> InputError:
    architecture = name.partition(".")[0]
    if architecture in bare:
        nearest = [tag for tag in tags if tag.startswith(f"{architecture}.")]
    else:
        candidates = tags if "." in name else bare
        nearest = [c for c in candidates if c.startswith(name)][:5] or difflib.get_close_matches(name, candidates)
    remedy = f"Did you mean {' or '.join(nearest)}?" if name and nearest else "timm.list_pretrained() has the names."
    return InputError(f"timm {timm.__version__} has no pretrained model named {typed!r}.", remedy)


def skeleton(name: str) -> Any:
    """The model's structure, without weights."""
    with torch.device("meta"):
        return timm.create_model(name).eval()


def load(name: str, weights: Path) -> Any:
    """The model as timm's own strict loader builds it. This is the reference that a release must equal."""
    try:
        return _pretrained(name, pretrained_cfg_overlay={"file": str(weights)})
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The source's weights do not load into {name}: {str(error)[:600]}",
            "Check --revision, and that HF_ENDPOINT serves timm's files.",
        ) from error


def load_folder(folder: Path) -> Any:
    return _pretrained(f"local-dir:{folder}")


def _pretrained(name: str, **settings: Any) -> Any:
    # Building draws random initial weights, which must not disturb a calling program's generator.
    with torch.random.fork_rng(devices=[]):
        return timm.create_model(name, pretrained=True, **settings).eval()


def tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Every parameter and buffer, also the buffers that `state_dict` leaves out."""
    return {**model.state_dict(), **dict(model.named_buffers())}
