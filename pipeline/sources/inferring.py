"""Infer the constructor's arguments and the input size that a checkpoint's tensors show."""

import inspect
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from timm.models import SwinTransformer, VisionTransformer

from pipeline.sources.records import Assumption
from pipeline.training.checkpoint import Tensors

ARGUMENT = "configure.model_args."
INPUT_SIZE = "configure.input_size"

_POOLS_BEFORE_NORM = ("avg", "avgmax", "max")
# Each argument has a pattern for the tensors that it adds, and its values with and without them.
_SWITCHES = {
    "qkv_bias": (r"attn\.(qkv\.bias|q_bias|q_proj\.bias)", True, False),
    "proj_bias": (r"attn\.proj\.bias", True, False),
    "qk_norm": (r"attn\.q_norm\.weight", True, False),
    "init_values": (r"blocks\.0\.(ls1\.gamma|gamma_1)", 1e-5, 0),  # The trained scales replace this first value.
}


def arguments(tensors: Tensors, model: Any, stated: dict[str, Any]) -> list[Assumption]:
    """Return the arguments in which the tensors' network differs from `model`, apart from those that are stated."""
    found = list(_switches(tensors, model))
    if type(model) is VisionTransformer:
        found += [*_tokens(tensors, model), *_pooling(tensors, model, stated)]
    if isinstance(model, SwinTransformer) and (windows := _windows(tensors)):
        built = _windows(model.state_dict())
        if windows[0] > built[0] or (windows[0] < built[0] and windows[0] == windows[1 % len(windows)]):
            found.append(_argument("window_size", windows[0], f"its position tables are for windows of {windows[0]}"))
    return [assumption for assumption in found if assumption.setting.removeprefix(ARGUMENT) not in stated]


def input_size(tensors: Tensors, model: Any) -> Assumption | None:
    """Return the side of the input that the tensors were made for, if they show one. `model` has their arguments."""
    if isinstance(model, SwinTransformer) and (windows := _windows(tensors)):
        side = windows[-1] * model.feature_info[-1]["reduction"]
        if windows[-1] < windows[0]:  # timm shrinks a window that is larger than its stage.
            evidence = f"the windows of its last stage are cut down to {windows[-1]} patches a side"
            return Assumption(setting=INPUT_SIZE, value=side, evidence=evidence)
        # Whole windows fit any larger input too, and the smallest is only the usual choice.
        is_usual = windows == _windows(model.state_dict()) and side <= model.patch_embed.img_size[0]
        return None if is_usual else Assumption(setting=INPUT_SIZE, value=side)
    positions, built = _find(tensors, "pos_embed"), getattr(model, "pos_embed", None)
    embedding = getattr(model, "patch_embed", None)
    if positions is None or not isinstance(built, torch.Tensor) or (positions.ndim, built.ndim) != (3, 3):
        return None
    if embedding is None or not getattr(embedding, "grid_size", None):
        return None
    patches = positions.shape[1] - built.shape[1] + math.prod(embedding.grid_size)
    if not _is_square(patches) or embedding.img_size[0] % embedding.grid_size[0]:
        return None
    side = math.isqrt(patches) * embedding.img_size[0] // embedding.grid_size[0]
    evidence = f"its position embedding is for {math.isqrt(patches)} by {math.isqrt(patches)} patches"
    # A model that resamples its embedding can be trained at any size without changing it.
    resamples = getattr(model, "dynamic_img_size", False) and side == embedding.img_size[0]
    return Assumption(setting=INPUT_SIZE, value=side, evidence=None if resamples else evidence)


def _switches(tensors: Tensors, model: Any) -> Iterator[Assumption]:
    """Yield the arguments that add a tensor to each block, or remove one."""
    accepted, own = inspect.signature(type(model)).parameters, model.state_dict()
    for name, (pattern, with_them, without) in _SWITCHES.items():
        if name in accepted and (present := _has(tensors, pattern)) != _has(own, pattern):
            what = "layer scales" if name == "init_values" else f"tensors for {name}"
            yield _argument(
                name, with_them if present else without, f"its blocks have {'' if present else 'no '}{what}"
            )


def _tokens(tensors: Tensors, model: Any) -> Iterator[Assumption]:
    """Yield the arguments for a ViT's class token and registers, and for whether they have positions."""
    has_class = _has(tensors, "cls_token")
    if has_class != model.has_class_token:
        yield _argument("class_token", has_class, f"it has {'a' if has_class else 'no'} cls_token")
    if _has(tensors, "register_tokens"):  # timm's filter rearranges the tensors of the original DINOv2.
        return
    registers = found.shape[1] if (found := _find(tensors, "reg_token")) is not None and found.ndim == 3 else 0
    if registers != model.num_reg_tokens:
        yield _argument("reg_tokens", registers, f"it has {registers} register tokens")
    if (positions := _find(tensors, "pos_embed")) is not None and positions.ndim == 3:
        count = positions.shape[1]
        as_built, otherwise = (count, count - has_class - registers)[:: 1 if model.no_embed_class else -1]
        grid = model.patch_embed.num_patches
        if as_built != grid and (otherwise == grid or (_is_square(otherwise) and not _is_square(as_built))):
            evidence = f"its position embedding has {count} entries"
            yield _argument("no_embed_class", not model.no_embed_class, evidence)


def _pooling(tensors: Tensors, model: Any, stated: dict[str, Any]) -> Iterator[Assumption]:
    """Yield the arguments for how a ViT pools its tokens, and for whether its last norm comes before or after that."""
    after, built_after = _has(tensors, r"fc_norm\.weight"), _has(model.state_dict(), r"fc_norm\.weight")
    pool = model.global_pool
    if "global_pool" not in stated:
        if _has(tensors, r"attn_pool\.latent"):
            pool, evidence = "map", "it has an attn_pool"
        elif after and not built_after:
            pool, evidence = "avg", "it has an fc_norm, which timm adds for average pooling"
        elif pool == "map" or (built_after and not after) or (pool == "token" and not _has(tensors, "cls_token")):
            # An average that is taken after the last norm has the same tensors as a class token's output.
            pool, evidence = "token" if _has(tensors, "cls_token") else "avg", None
        if pool != model.global_pool:
            yield _argument("global_pool", pool, evidence)
    # The pooling decides where the norm is, unless the architecture's builder overrides that.
    follows_pooling = built_after == (model.global_pool in _POOLS_BEFORE_NORM)
    if after != (pool in _POOLS_BEFORE_NORM if follows_pooling else built_after):
        yield _argument("fc_norm", after, f"it has {'an' if after else 'no'} fc_norm")


def _windows(tensors: Tensors) -> list[int]:
    """Return the side of the windows in each stage of a Swin."""
    pattern = re.compile(r"(\d+)\.blocks\.0\.attn\.relative_position_bias_table$")
    sizes = {int(found[1]): len(tensor) for key, tensor in tensors.items() if (found := pattern.search(key))}
    return [(math.isqrt(sizes[stage]) + 1) // 2 for stage in sorted(sizes)]


def _argument(name: str, value: Any, evidence: str | None) -> Assumption:
    return Assumption(setting=ARGUMENT + name, value=value, evidence=evidence)


def _find(tensors: Tensors, pattern: str) -> torch.Tensor | None:
    """Return the first tensor whose name ends as the pattern says, since a wrapper's attributes may precede that."""
    ending = re.compile(rf"(?<![^.]){pattern}$")
    return next((tensor for key, tensor in tensors.items() if ending.search(key)), None)


def _has(tensors: Tensors, pattern: str) -> bool:
    return _find(tensors, pattern) is not None


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
