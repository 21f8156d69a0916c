"""Wrap a model so that it takes one tensor and returns one."""

from typing import Any

import torch

from pipeline.models.folders.base import output_of


class PlainModel(torch.nn.Module):
    """This wraps a timm or Transformers model to take one tensor and return one, as the exporters need."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return the model's logits, or its embedding if it has no head."""
        return output_of(self.model(pixel_values))
