"""Swin's forward pass for one input size, with everything that does not depend on the photo done beforehand.

Tokens stay in window order, so a block's shift, partition and their inverses are a single gather. Each norm's scale
and shift are folded into the layer after it. `engines` holds the result against the published model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.evaluation.inference.layers import Layer, linear

_MASKED = -100.0  # as in timm and Transformers
_TOKENS_PER_CORE = 784  # enough for full speed in a matrix product, and few enough to stay in the cache


def build(weights: Mapping[str, Tensor], side: int, device: torch.device, dtype: torch.dtype) -> Layer:
    """`weights` has timm's names, and `side` is the input's."""
    parts = _Parts(weights, device, dtype)
    patch = weights["patch_embed.proj.weight"].shape[-1]
    side //= patch
    layers, order = [parts.embedding(patch)], torch.arange(side * side)  # the place on the map of each token
    for stage in count():
        blocks = [f"layers.{stage}.blocks.{n}." for n in range(len(weights))]
        if not (blocks := [block for block in blocks if f"{block}norm1.weight" in weights]):
            break
        window = (math.isqrt(len(weights[f"{blocks[0]}attn.relative_position_bias_table"])) + 1) // 2
        if stage:
            grid, side = _grid(side), side // 2
            fours = torch.stack([grid[row::2, column::2] for column in (0, 1) for row in (0, 1)], -1).view(-1, 4)
            merged = _windows(_grid(side), window).flatten()
            layers += [parts.gather(order, fours[merged]), parts.merging(f"layers.{stage}.downsample.")]
            order = merged
        for number, block in enumerate(blocks):
            shift = window // 2 if number % 2 and side > window else 0
            windows = _windows(_grid(side).roll((-shift, -shift), (0, 1)), window)
            if not torch.equal(windows.flatten(), order):
                layers.append(parts.gather(order, windows))
                order = windows.flatten()
            # The shift wraps the first rows and columns round to windows whose other tokens they must not see.
            region = (2 * (windows // side < shift) + (windows % side < shift))[: None if shift else 1]
            layers.append(parts.block(block, window, (region[:, None] != region[:, :, None]) * _MASKED))
    layers.append(parts.head())

    def forward(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return forward


def _grid(side: int) -> Tensor:
    return torch.arange(side * side).view(side, side)


def _windows(grid: Tensor, window: int) -> Tensor:
    return grid.unfold(0, window, window).unfold(1, window, window).reshape(-1, window * window)


def _normalised(x: Tensor) -> Tensor:
    # A CPU takes twice as long without a scale and a shift.
    neutral = (x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1])) if x.is_cpu else (None, None)
    return functional.layer_norm(x, x.shape[-1:], *neutral)


@dataclass(frozen=True)
class _Parts:
    weights: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype

    def embedding(self, patch: int) -> Layer:
        # In fp32: rounding the pixels and this layer is where most of half precision's large errors come from.
        weight, bias = (self.weights[f"patch_embed.proj.{name}"] for name in ("weight", "bias"))
        project = linear(weight.flatten(1), bias, self.device, torch.float32)
        scale, shift = (self.weights[f"patch_embed.norm.{name}"].to(self.device) for name in ("weight", "bias"))

        def embed(x: Tensor) -> Tensor:
            patches = x.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
            tokens = project(patches.flatten(3).flatten(1, 2))
            return functional.layer_norm(tokens, scale.shape, scale, shift).to(self.dtype)

        return embed

    def gather(self, order: Tensor, wanted: Tensor) -> Layer:
        places = order.argsort()[wanted.flatten()].to(self.device)
        return lambda x: x.index_select(1, places)

    def merging(self, prefix: str) -> Layer:
        reduce = linear(*self._folded(f"{prefix}norm", f"{prefix}reduction"), self.device, self.dtype)
        return lambda x: reduce(_normalised(x.view(len(x), -1, 4 * x.shape[-1])))

    def block(self, prefix: str, window: int, mask: Tensor) -> Layer:
        attend = self._attention(prefix, window, mask)
        expand = linear(*self._folded(f"{prefix}norm2", f"{prefix}mlp.fc1"), self.device, self.dtype, gelu=True)
        project, contract = (
            linear(
                self.weights[f"{prefix}{name}.weight"], self.weights[f"{prefix}{name}.bias"], self.device, self.dtype
            )
            for name in ("attn.proj", "mlp.fc2")
        )

        def run(x: Tensor) -> Tensor:
            at_once = max(1, _TOKENS_PER_CORE * torch.get_num_threads() // x.shape[1]) if x.is_cpu else len(x)
            for part in x.split(at_once):
                part += project(attend(_normalised(part)).transpose(1, 2).reshape(part.shape))
                part += contract(expand(_normalised(part)))
            return x

        return run

    def _attention(self, prefix: str, window: int, mask: Tensor) -> Layer:
        table = self.weights[f"{prefix}attn.relative_position_bias_table"]
        heads, tokens = table.shape[1], window * window
        rows, columns = (
            place[:, None] - place + window - 1 for place in torch.unravel_index(torch.arange(tokens), (window,) * 2)
        )
        bias = table[rows * (2 * window - 1) + columns].permute(2, 0, 1) + mask[:, None]

        # A CPU's softmax over 49 values in bf16 takes five times as long as powers of two and a division.
        by_powers = self.device.type == "cpu" and self.dtype == torch.bfloat16
        base = 1 / math.log(2) if by_powers else 1
        weight, offset = self._folded(f"{prefix}norm1", f"{prefix}attn.qkv")
        width = weight.shape[1]
        scale = torch.ones(3 * width).index_fill(0, torch.arange(width), base * (width // heads) ** -0.5)
        qkv = linear(weight * scale[:, None], offset * scale, self.device, self.dtype)
        bias = (base * bias).to(self.device, self.dtype).contiguous()

        def attend(x: Tensor) -> Tensor:
            split = qkv(x).view(-1, tokens, 3, heads, width // heads).permute(2, 0, 3, 1, 4)
            query, key, value = (split.contiguous() if by_powers else split).unbind()
            if not by_powers:
                each = bias.repeat(len(x), 1, 1, 1) if len(bias) > 1 and len(x) > 1 else bias
                return functional.scaled_dot_product_attention(query, key, value, attn_mask=each, scale=1.0)
            scores = query @ key.mT
            # No maximum is subtracted. bf16 has fp32's range, and past it the logits are NaN, so fp32 reruns the photo.
            scores.view(-1, *bias.shape).add_(bias).exp2_()
            return (scores @ value).div_(scores.sum(-1, keepdim=True))

        return attend

    def head(self) -> Layer:
        classify = linear(*self._folded("norm", "head.fc"), self.device, torch.float32)
        return lambda x: classify(_normalised(x.float()).mean(1))

    def _folded(self, norm: str, layer: str) -> tuple[Tensor, Tensor]:
        weight = self.weights[f"{layer}.weight"]
        bias = weight @ self.weights[f"{norm}.bias"] + self.weights.get(f"{layer}.bias", 0)
        return weight * self.weights[f"{norm}.weight"], bias
