"""ConvNeXt, version 2."""

from timm.models.convnext import ConvNeXt

from pipeline.models.families import convnext
from pipeline.models.families.family import Family
from pipeline.models.families.rules import Compute

_RESPONSE_NORM = Compute(
    convnext.BLOCK + "mlp.grn.*",
    convnext.layer("convnextv2") + "grn.*",
    "reshaped to (1, 1, 1, channels)",
    lambda tensor: tensor.reshape(1, 1, 1, -1),
    lambda tensor: tensor.reshape(-1),
)

FAMILY = Family(
    name="convnextv2",
    title="ConvNeXt V2",
    paper="2301.00808",
    timm_class=ConvNeXt,
    timm_modules="convnext",
    claims=convnext.is_version_2,
    layers=f"{convnext.LAYERS} GlobalResponseNormMlp GlobalResponseNorm",
    classifier="ConvNextV2ForImageClassification",
    backbone="ConvNextV2Model",
    config=convnext.shared_config,
    rules=lambda model: [*convnext.shared_rules("convnextv2", model), _RESPONSE_NORM],
    probes=convnext.probes,
    arguments=convnext.arguments,
)
