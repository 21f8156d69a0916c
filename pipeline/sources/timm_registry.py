"""Look names up in timm's registry of pretrained models, without downloading anything."""

import difflib

import timm

from pipeline.core.errors import InputError
from pipeline.sources.records import Origin


def normalised(typed: str) -> str:
    """Return a name that a user typed as the registry spells it: in lower case and without Hub prefixes."""
    return typed.strip().lower().removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def knows(typed: str) -> bool:
    """Return whether the name is a pretrained tag, or an architecture that has one."""
    name = normalised(typed)
    return any(name in (tag, tag.partition(".")[0]) for tag in timm.list_pretrained())


def lookup(typed: str) -> Origin:
    """Return the origin of the tag that a name stands for. A bare architecture means its default tag."""
    if not knows(typed):
        raise _unknown_name_error(typed)
    cfg = timm.get_pretrained_cfg(name := normalised(typed))
    return Origin(
        id=f"{cfg.architecture}.{cfg.tag}" if cfg.tag else name,
        is_tag=True,
        repo=cfg.hf_hub_id or None,
        url=None if cfg.hf_hub_id else cfg.url,
        license=cfg.license,
    )


def _unknown_name_error(typed: str) -> InputError:
    """Return the error for a name that is not in the registry, with the nearest names as suggestions."""
    name, tags = normalised(typed), timm.list_pretrained()
    architectures = sorted({tag.partition(".")[0] for tag in tags})
    if (architecture := name.partition(".")[0]) in architectures:
        nearest = [tag for tag in tags if tag.startswith(f"{architecture}.")]
    else:
        candidates = tags if "." in name else architectures
        nearest = [c for c in candidates if c.startswith(name)][:5] or difflib.get_close_matches(name, candidates)
    remedy = (
        f"Did you mean {' or '.join(nearest)}?"
        if name and nearest
        else "It is not a local file or folder either. `list` shows timm's names."
    )
    return InputError(f"timm {timm.__version__} has no pretrained model named {typed!r}.", remedy)
