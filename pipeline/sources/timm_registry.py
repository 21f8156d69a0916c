"""The names in timm's registry of pretrained models. Downloads nothing."""

import difflib

import timm

from pipeline.core.errors import InputError
from pipeline.sources.records import Origin


def normalised(typed: str) -> str:
    return typed.strip().lower().removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def knows(typed: str) -> bool:
    name = normalised(typed)
    return any(name in (tag, tag.partition(".")[0]) for tag in timm.list_pretrained())


def lookup(typed: str) -> Origin:
    """The tag that a bare or tagged name stands for."""
    if not knows(typed):
        raise _unknown(typed)
    cfg = timm.get_pretrained_cfg(name := normalised(typed))
    return Origin(
        id=f"{cfg.architecture}.{cfg.tag}" if cfg.tag else name,
        is_tag=True,
        repo=cfg.hf_hub_id or None,
        url=None if cfg.hf_hub_id else cfg.url,
        license=cfg.license,
    )


def _unknown(typed: str) -> InputError:
    name, tags = normalised(typed), timm.list_pretrained()
    bare = sorted({tag.partition(".")[0] for tag in tags})
    if (architecture := name.partition(".")[0]) in bare:
        nearest = [tag for tag in tags if tag.startswith(f"{architecture}.")]
    else:
        candidates = tags if "." in name else bare
        nearest = [c for c in candidates if c.startswith(name)][:5] or difflib.get_close_matches(name, candidates)
    remedy = (
        f"Did you mean {' or '.join(nearest)}?"
        if name and nearest
        else "Nor is it a file or a folder here. `list` has the names."
    )
    return InputError(f"timm {timm.__version__} has no pretrained model named {typed!r}.", remedy)
