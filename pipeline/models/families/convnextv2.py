"""Map timm's ConvNeXt V2 to Transformers. What this module does not declare is as in version 1."""

from dataclasses import replace

from pipeline.models.families import convnext
from pipeline.models.families.rules import Compute

_RESPONSE_NORM = Compute(
    convnext.BLOCK + "mlp.grn.*",
    convnext.layer("convnextv2") + "grn.*",
    "reshaped to (1, 1, 1, channels)",
    lambda tensor: tensor.reshape(1, 1, 1, -1),
    lambda tensor: tensor.reshape(-1),
)

FAMILY = replace(
    convnext.FAMILY,
    name="convnextv2",
    title="ConvNeXt V2",
    paper="2301.00808",
    claims=convnext.is_version_2,
    layers=f"{convnext.LAYERS} GlobalResponseNormMlp GlobalResponseNorm",
    classifier="ConvNextV2ForImageClassification",
    backbone="ConvNextV2Model",
    config=convnext.shared_config,
    rules=lambda model: [*convnext.shared_rules("convnextv2", model), _RESPONSE_NORM],
)
