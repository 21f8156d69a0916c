"""The values that settings take."""

from typing import Literal

LABEL_SETS = (
    "imagenet-1k",
    "imagenet-12k",
    "imagenet-21k-goog",
    "imagenet-21k-miil",
    "imagenet-22k",
    "imagenet-22k-ms",
)
ExportFormat = Literal["onnx", "ncnn"]
Resolution = Literal["train", "test"]
