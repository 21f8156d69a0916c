"""Give timm's names to the tensors of mmpretrain's backbones. Its plain ResNets have them already."""

import re
from collections.abc import Callable

import torch

from pipeline.training import mmpretrain_blocks
from pipeline.training.checkpoint import Tensors

type _Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_TRANSFORMER: tuple[_Rule, ...] = (
    (r"^patch_embed\.projection", "patch_embed.proj"),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.fc1."),
    (r"\.ffn\.layers\.1\.", ".mlp.fc2."),
)
_VIT: tuple[_Rule, ...] = (
    *_TRANSFORMER,
    (r"^layers\.", "blocks."),
    (r"\.ln([12])\.", r".norm\1."),
    (r"\.(?:attn|ffn)\.gamma([12])\.weight", r".ls\1.gamma"),
    (r"^ln1\.", "norm."),
    (r"^ln2\.", "fc_norm."),
)
_SWIN: tuple[_Rule, ...] = (
    *_TRANSFORMER,
    (r"^stages\.(\d)\.downsample", lambda found: f"layers.{int(found[1]) + 1}.downsample"),
    (r"^stages\.", "layers."),
    (r"\.w_msa\.", "."),
    (r"^norm3\.", "norm."),
)
_CONVNEXT: tuple[_Rule, ...] = (
    (r"^stages\.(\d)\.", r"stages.\1.blocks."),
    (r"^downsample_layers\.0\.", "stem."),
    (r"^downsample_layers\.(\d)\.", r"stages.\1.downsample."),
    (r"\.depthwise_conv\.", ".conv_dw."),
    (r"\.pointwise_conv([12])\.", r".mlp.fc\1."),
    (r"\.grn\.gamma", ".mlp.grn.weight"),
    (r"\.grn\.beta", ".mlp.grn.bias"),
    (r"^norm3\.", "head.norm."),
)
_MOBILENET_V2: tuple[_Rule, ...] = (
    (r"^conv1\.conv", "conv_stem"),
    (r"^conv2\.conv", "conv_head"),
    (r"^conv([12])\.bn", r"bn\1"),
    (r"\.conv\.([012])\.bn", lambda found: f".bn{int(found[1]) + 1}"),
    (r"(?<=^layer1\.0)\.conv\.([01])\.conv", lambda found: (".conv_dw", ".conv_pw")[int(found[1])]),
    (r"\.conv\.([012])\.conv", lambda found: (".conv_pw", ".conv_dw", ".conv_pwl")[int(found[1])]),
    (r"^layer(\d)", lambda found: f"blocks.{int(found[1]) - 1}"),
)
_DENSENET: tuple[_Rule, ...] = (
    (r"^stem\.0", "features.conv0"),
    (r"^stem\.1", "features.norm0"),
    (
        r"^stages\.(\d)\.block\.(\d+)",
        lambda found: f"features.denseblock{int(found[1]) + 1}.denselayer{int(found[2]) + 1}",
    ),
    (r"^transitions\.3\.0", "features.norm5"),
    (r"^transitions\.(\d)", lambda found: f"features.transition{int(found[1]) + 1}"),
)
_DEEP_STEM: tuple[_Rule, ...] = (
    (r"^stem\.2\.bn", "bn1"),
    (r"^stem\.(\d)\.(conv|bn)", lambda found: f"conv1.{3 * int(found[1]) + (found[2] == 'bn')}"),
)
# Where the other stages' shortcuts pool, the first stage's has nothing in mmpretrain and an `Identity` in timm.
_POOLED_SHORTCUTS: tuple[_Rule, ...] = (
    (r"^layer1\.0\.downsample\.(\d)", lambda found: f"layer1.0.downsample.{int(found[1]) + 1}"),
)
_SQUEEZE_AND_EXCITATION: tuple[_Rule, ...] = ((r"\.se_layer\.conv([12])\.conv", r".se.fc\1"),)
_SWIN_SIGN = "backbone.stages.0.blocks.0.attn.w_msa.relative_position_bias_table"
# Each backbone, or part of one, is known by tensors that only it has together.
_PARTS = {
    ("backbone.layers.0.ln1.weight",): _VIT,
    (_SWIN_SIGN,): _SWIN,
    ("backbone.stages.0.0.depthwise_conv.weight",): _CONVNEXT,
    ("backbone.layer7.0.conv.2.conv.weight",): _MOBILENET_V2,
    ("backbone.stages.0.block.0.norm1.weight", "backbone.transitions.3.0.weight"): _DENSENET,
    ("backbone.stem.0.conv.weight", "backbone.layer1.0.conv1.weight"): _DEEP_STEM,
    ("backbone.layer1.0.downsample.0.weight", "backbone.layer2.0.downsample.2.weight"): _POOLED_SHORTCUTS,
    ("backbone.layer1.0.se_layer.conv1.conv.weight",): _SQUEEZE_AND_EXCITATION,
}


def is_swin(tensors: Tensors) -> bool:
    """Return whether the tensors are those of mmpretrain's Swin."""
    return _SWIN_SIGN in tensors


def translated(tensors: Tensors) -> Tensors:
    """Return the tensors with timm's names within `backbone`, or as they are if they are not mmpretrain's."""
    if mmpretrain_blocks.is_either(tensors):
        return mmpretrain_blocks.translated(tensors)
    rules = [rule for signs, part in _PARTS.items() if all(sign in tensors for sign in signs) for rule in part]
    if not rules:
        return tensors
    result = {}
    for key, tensor in tensors.items():
        if not key.startswith("backbone."):
            # A distilled DeiT has two heads, which timm keeps within the model.
            result[key.replace("head.layers.", "backbone.") if "backbone.dist_token" in tensors else key] = tensor
            continue
        name = key.removeprefix("backbone.")
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        result[f"backbone.{name}"] = _in_timms_order(tensor) if is_swin(tensors) and ".downsample." in name else tensor
    return result if len(result) == len(tensors) else tensors


def _in_timms_order(tensor: torch.Tensor) -> torch.Tensor:
    """Reorder the inputs of a patch merging from (channel, row, column), as `nn.Unfold` has them, to the reverse."""
    return tensor if tensor.shape[-1] % 4 else tensor.unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3)
