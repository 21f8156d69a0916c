"""Give timm's names to the tensors of mmpretrain's MobileNetV3 and EfficientNet.

Both are chains of inverted residual blocks. timm groups them into stages by their widths, so no fixed rule names them.
"""

import re
from itertools import groupby

from pipeline.training.checkpoint import Tensors

BN_EPS = 1e-3  # Both have this epsilon, which the tensors do not show.

_EXPANDING = {
    "expand_conv.conv": "conv_pw", "expand_conv.bn": "bn1", "depthwise_conv.conv": "conv_dw",
    "depthwise_conv.bn": "bn2", "linear_conv.conv": "conv_pwl", "linear_conv.bn": "bn3",
}  # fmt: skip
_NOT_EXPANDING = {
    "depthwise_conv.conv": "conv_dw", "depthwise_conv.bn": "bn1",
    "linear_conv.conv": "conv_pw", "linear_conv.bn": "bn2",
}  # fmt: skip
_SQUEEZE_AND_EXCITATION = {"se.conv1.conv": "se.conv_reduce", "se.conv2.conv": "se.conv_expand"}
_LAST_OF_BLOCK = ".linear_conv.conv.weight"


def is_either(tensors: Tensors) -> bool:
    """Return whether the tensors are those of mmpretrain's MobileNetV3 or of its EfficientNet."""
    return f"backbone.layer1{_LAST_OF_BLOCK}" in tensors or is_efficientnet(tensors)


def is_efficientnet(tensors: Tensors) -> bool:
    """Return whether the tensors are those of mmpretrain's EfficientNet."""
    return f"backbone.layers.1.0{_LAST_OF_BLOCK}" in tensors


def translated(tensors: Tensors) -> Tensors:
    """Return the tensors of either network with timm's names within `backbone`."""
    layers, result = _layers(tensors), {}
    for key, tensor in tensors.items():
        layer, _, part = key.rpartition(".")
        # MobileNetV3's hidden layer is a 1x1 convolution in timm.
        is_hidden = layers.get(layer) == "conv_head" and tensor.ndim == 2
        result[f"backbone.{layers[layer]}.{part}" if layer in layers else key] = (
            tensor[..., None, None] if is_hidden else tensor
        )
    return result if len(result) == len(tensors) else tensors


def _layers(tensors: Tensors) -> dict[str, str]:
    """Return timm's name for each of mmpretrain's layers."""
    blocks = [key.removesuffix(_LAST_OF_BLOCK) for key in tensors if key.endswith(_LAST_OF_BLOCK)]
    blocks.sort(key=lambda block: list(map(int, re.findall("[0-9]+", block))))
    stages = [list(stage) for _, stage in groupby(blocks, lambda block: tensors[block + _LAST_OF_BLOCK].shape[:1])]
    layers = {}
    for number, stage in enumerate(stages):
        for place, block in enumerate(stage):
            names = _EXPANDING if f"{block}.expand_conv.conv.weight" in tensors else _NOT_EXPANDING
            for theirs, timms in (names | _SQUEEZE_AND_EXCITATION).items():
                layers[f"{block}.{theirs}"] = f"blocks.{number}.{place}.{timms}"
    if is_efficientnet(tensors):
        stem, last = "backbone.layers.0", "backbone.layers.6"
        layers |= {f"{last}.conv": "conv_head", f"{last}.bn": "bn2"}
    else:
        stem, last, timms = "backbone.layer0", f"backbone.layer{len(blocks) + 1}", f"blocks.{len(stages)}.0"
        layers |= {f"{last}.conv": f"{timms}.conv", f"{last}.bn": f"{timms}.bn1", "head.layers.0.fc": "conv_head"}
    return layers | {f"{stem}.conv": "conv_stem", f"{stem}.bn": "bn1"}
