"""Run Swin at one fixed input size, with everything that does not depend on the photo computed in advance.

Tokens stay in window order, so a block's shift, its partition and their inverses become a single gather. Each norm's
scale and shift are folded into the layer after it. `engines` checks the result against the published model.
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
    """Return Swin's forward pass for square inputs of `side` pixels. `weights` must have timm's names."""
    factory = _LayerFactory(weights, device, dtype)
    patch = weights["patch_embed.proj.weight"].shape[-1]
    side //= patch
    layers, order = [factory.embedding(patch)], torch.arange(side * side)  # each token's position on the feature map
    for stage in count():
        blocks = [f"layers.{stage}.blocks.{n}." for n in range(len(weights))]
        if not (blocks := [block for block in blocks if f"{block}norm1.weight" in weights]):
            break
        window = (math.isqrt(len(weights[f"{blocks[0]}attn.relative_position_bias_table"])) + 1) // 2
        if stage:
            grid, side = _grid(side), side // 2
            neighbours = torch.stack([grid[row::2, column::2] for column in (0, 1) for row in (0, 1)], -1).view(-1, 4)
            merged = _windows(_grid(side), window).flatten()
            layers += [factory.gather(order, neighbours[merged]), factory.merging(f"layers.{stage}.downsample.")]
            order = merged
        for number, block in enumerate(blocks):
            shift = window // 2 if number % 2 and side > window else 0
            windows = _windows(_grid(side).roll((-shift, -shift), (0, 1)), window)
            if not torch.equal(windows.flatten(), order):
                layers.append(factory.gather(order, windows))
                order = windows.flatten()
            # The shift wraps the first rows and columns into windows whose other tokens they must not attend to.
            region = (2 * (windows // side < shift) + (windows % side < shift))[: None if shift else 1]
            layers.append(factory.block(block, window, (region[:, None] != region[:, :, None]) * _MASKED))
    layers.append(factory.head())

    def forward(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return forward


def _grid(side: int) -> Tensor:
    """Return the positions on a square feature map, numbered row by row."""
    return torch.arange(side * side).view(side, side)


def _windows(grid: Tensor, window: int) -> Tensor:
    """Split a grid into windows, and return one row of positions per window."""
    return grid.unfold(0, window, window).unfold(1, window, window).reshape(-1, window * window)


def _normalised(x: Tensor) -> Tensor:
    """Apply layer norm without its scale and shift, which are folded into the next layer."""
    # On a CPU, layer norm takes twice as long without a scale and a shift, so pass neutral ones.
    neutral = (x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1])) if x.is_cpu else (None, None)
    return functional.layer_norm(x, x.shape[-1:], *neutral)


@dataclass(frozen=True)
class _LayerFactory:
    """This builds each layer of the forward pass as a function, with its weights on the device."""

    weights: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype

    def embedding(self, patch: int) -> Layer:
        """Return the patch embedding, which turns pixels into tokens."""
        # In fp32: rounding the pixels and this layer is where most of half precision's large errors come from.
        weight, bias = self._parameters("patch_embed.proj")
        project = linear(weight.flatten(1), bias, self.device, torch.float32)
        scale, shift = (tensor.to(self.device) for tensor in self._parameters("patch_embed.norm"))

        def embed(x: Tensor) -> Tensor:
            patches = x.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
            tokens = project(patches.flatten(3).flatten(1, 2))
            return functional.layer_norm(tokens, scale.shape, scale, shift).to(self.dtype)

        return embed

    def gather(self, order: Tensor, wanted: Tensor) -> Layer:
        """Return a layer that rearranges tokens from the positions `order` to the positions `wanted`."""
        indices = order.argsort()[wanted.flatten()].to(self.device)
        return lambda x: x.index_select(1, indices)

    def merging(self, prefix: str) -> Layer:
        """Return the patch merging layer, for tokens that are already arranged in groups of four neighbours."""
        reduce = linear(*self._folded(f"{prefix}norm", f"{prefix}reduction"), self.device, self.dtype)
        return lambda x: reduce(_normalised(x.view(len(x), -1, 4 * x.shape[-1])))

    def block(self, prefix: str, window: int, mask: Tensor) -> Layer:
        """Return a transformer block, which changes its input in place."""
        attend = self._attention(prefix, window, mask)
        expand = linear(*self._folded(f"{prefix}norm2", f"{prefix}mlp.fc1"), self.device, self.dtype, gelu=True)
        project = linear(*self._parameters(f"{prefix}attn.proj"), self.device, self.dtype)
        contract = linear(*self._parameters(f"{prefix}mlp.fc2"), self.device, self.dtype)

        def run(x: Tensor) -> Tensor:
            chunk_size = max(1, _TOKENS_PER_CORE * torch.get_num_threads() // x.shape[1]) if x.is_cpu else len(x)
            for part in x.split(chunk_size):
                part += project(attend(_normalised(part)).transpose(1, 2).reshape(part.shape))
                part += contract(expand(_normalised(part)))
            return x

        return run

    def _attention(self, prefix: str, window: int, mask: Tensor) -> Layer:
        """Return window attention, including its norm but not its output projection."""
        table = self.weights[f"{prefix}attn.relative_position_bias_table"]
        heads, tokens = table.shape[1], window * window
        rows, columns = (
            axis[:, None] - axis + window - 1 for axis in torch.unravel_index(torch.arange(tokens), (window,) * 2)
        )
        bias = table[rows * (2 * window - 1) + columns].permute(2, 0, 1) + mask[:, None]

        # On a CPU, a bf16 softmax over 49 values takes five times as long as `exp2` and a division.
        use_exp2 = self.device.type == "cpu" and self.dtype == torch.bfloat16
        base = 1 / math.log(2) if use_exp2 else 1
        weight, offset = self._folded(f"{prefix}norm1", f"{prefix}attn.qkv")
        width = weight.shape[1]
        scale = torch.ones(3 * width).index_fill(0, torch.arange(width), base * (width // heads) ** -0.5)
        qkv = linear(weight * scale[:, None], offset * scale, self.device, self.dtype)
        bias = (base * bias).to(self.device, self.dtype).contiguous()

        def attend(x: Tensor) -> Tensor:
            split = qkv(x).view(-1, tokens, 3, heads, width // heads).permute(2, 0, 3, 1, 4)
            query, key, value = (split.contiguous() if use_exp2 else split).unbind()
            if not use_exp2:
                attn_mask = bias.repeat(len(x), 1, 1, 1) if len(bias) > 1 and len(x) > 1 else bias
                return functional.scaled_dot_product_attention(query, key, value, attn_mask=attn_mask, scale=1.0)
            scores = query @ key.mT
            # The maximum is not subtracted: bf16 has fp32's range, and an overflow gives NaN, which fp32 then reruns.
            scores.view(-1, *bias.shape).add_(bias).exp2_()
            return (scores @ value).div_(scores.sum(-1, keepdim=True))

        return attend

    def head(self) -> Layer:
        """Return the final norm, the pooling and the classifier, all in fp32."""
        classify = linear(*self._folded("norm", "head.fc"), self.device, torch.float32)
        return lambda x: classify(_normalised(x.float()).mean(1))

    def _parameters(self, layer: str) -> tuple[Tensor, Tensor]:
        """Return a layer's weight and bias."""
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]

    def _folded(self, norm: str, layer: str) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of `layer`, with the scale and shift of the preceding `norm` folded in."""
        weight = self.weights[f"{layer}.weight"]
        bias = weight @ self.weights[f"{norm}.bias"] + self.weights.get(f"{layer}.bias", 0)
        return weight * self.weights[f"{norm}.weight"], bias
