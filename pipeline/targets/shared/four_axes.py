"""Rewrite Swin's windows and MobileViT's patches to use only the four axes that ncnn has beside the batch.

The rewritten model takes one image at a time, and what does not depend on the image is computed beforehand. The
export's check compares the result with the original model.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from timm.models import swin_transformer as v1
from timm.models import swin_transformer_v2 as v2
from torch import Tensor
from torch.nn import functional

type Forward = Callable[[Tensor], Any]


def rewrite(model: Any) -> None:
    """Freeze the model's parameters, and replace the methods that ncnn cannot run, in place."""
    model.requires_grad_(False)
    for module in model.modules():
        if type(module) in (v1.SwinTransformerBlock, v2.SwinTransformerV2Block):
            module._attn = _window_attention(module)
        elif type(module) in (v1.PatchMerging, v2.PatchMerging):
            module.forward = _patch_merging(module)
        elif type(module).__name__ == "MobileViTV2Layer":  # Transformers' class
            _shuffle_patches(module)


def _shuffle_patches(layer: Any) -> None:
    """Make a MobileViTv2 layer cut and join its patches by shuffling pixels.

    PyTorch exports `unfold` as gathers, which ncnn lacks.
    """
    side = layer.patch_height

    def unfolding(x: Tensor) -> tuple[Tensor, torch.Size]:
        return functional.pixel_unshuffle(x, side).reshape(1, x.shape[1], side * side, -1), x.shape[2:]

    def folding(patches: Tensor, size: torch.Size) -> Tensor:
        return functional.pixel_shuffle(patches.reshape(1, -1, size[0] // side, size[1] // side), side)

    layer.unfolding, layer.folding = unfolding, folding


def _split_heads(x: Tensor, windows: int, heads: int) -> Tensor:
    """Reshape (1, windows * tokens, width) to (1, windows, heads, tokens, width of a head)."""
    return x.reshape(1, windows, -1, heads, x.shape[-1] // heads).transpose(2, 3)


def _split_windows(x: Tensor, window: tuple[int, int]) -> Tensor:
    """Reshape (1, height, width, channels) to (1, windows down, windows across, rows, columns * channels)."""
    _, height, width, _ = x.shape
    return x.reshape(1, height // window[0], window[0], width // window[1], -1).transpose(2, 3)


def _window_attention(block: Any) -> Forward:
    """Return a replacement for `_attn`, the shifted-window attention of a Swin block of either version."""
    layer, window, shift = block.attn, block.window_size, block.shift_size
    if cosine := type(block) is v2.SwinTransformerV2Block:  # version 2 has cosine attention
        table = 16 * layer.cpb_mlp(layer.relative_coords_table).sigmoid().view(-1, layer.num_heads)
        qkv_bias = None if layer.q_bias is None else torch.cat([layer.q_bias, layer.k_bias, layer.v_bias])
        scale = layer.logit_scale.clamp(max=math.log(100)).exp().view(1, 1, -1, 1, 1)
    else:
        table, qkv_bias, scale = layer.relative_position_bias_table, layer.qkv.bias, layer.scale
    bias = table[layer.relative_position_index.view(block.window_area, -1)].permute(2, 0, 1)[None, None].contiguous()
    mask = None if block.attn_mask is None else block.attn_mask[None, :, None].contiguous()

    def attend(x: Tensor) -> Any:
        _, height, width, channels = x.shape
        x = x.roll((-shift[0], -shift[1]), (1, 2)) if any(shift) else x
        x = _split_windows(x, window)
        down, across = x.shape[1:3]
        parts = functional.linear(x.reshape(1, -1, channels), layer.qkv.weight, qkv_bias).chunk(3, -1)
        query, key, value = (_split_heads(part, down * across, layer.num_heads) for part in parts)
        if cosine:
            query, key = (part / (part * part).sum(-1, keepdim=True).sqrt().clamp(min=1e-12) for part in (query, key))
        scores = (query * scale) @ key.transpose(3, 4) + bias
        mixed = (scores if mask is None else scores + mask).softmax(-1) @ value
        x = layer.proj(mixed.transpose(2, 3).reshape(1, height * width, -1))
        x = x.reshape(1, down, across, window[0], -1).transpose(2, 3).reshape(1, height, width, channels)
        return x.roll(shift, (1, 2)) if any(shift) else x

    return attend


def _patch_merging(layer: Any) -> Forward:
    """Return a replacement for the `forward` of Swin's `PatchMerging`, of either version."""

    def forward(x: Tensor) -> Any:
        _, height, width, channels = x.shape
        # timm orders the four neighbours by column first.
        x = _split_windows(x, (2, 2)).reshape(1, -1, 2, 2, channels).transpose(2, 3).reshape(1, -1, 4 * channels)
        x = layer.norm(layer.reduction(x)) if type(layer) is v2.PatchMerging else layer.reduction(layer.norm(x))
        return x.reshape(1, height // 2, width // 2, -1)

    return forward
